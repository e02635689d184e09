input:
  carry:
  - serial
  delay:
    raw: 3s
