reference:
  period_seconds: 4
  stamp: start
