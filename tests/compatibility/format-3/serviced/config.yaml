input:
  mode:
    serviced: cleaned
