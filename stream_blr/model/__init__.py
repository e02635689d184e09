"""Arrays in, arrays out. No I/O and no clock."""
