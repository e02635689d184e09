"""A partition's sensors: events in; predictions, rejections and changed state out. No I/O and no clock."""
