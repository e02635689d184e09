"""Sorts tags into windows, and decides when each window goes out as a reading.

A *window* holds one sensor's tags whose stamps lie within `Rules.within` of each other, with at most one value in each
column. A sensor keeps its last `KEPT` windows, open or closed, in the order in which they began. After those come
slots for what the windows that are no longer kept have left in each column: the value with the latest stamp, and the
value that was left last. They differ during a backlog, and after a stamp from a clock that was ahead. A third slot has
the last value that no measurement may hold.

- A window is ready once each awaited column is in it, or has passed it by with a tag for a later window. So one tag
  may run ahead of another. A sensor's windows close in the order of their times.
- A column that a window lacks takes its latest earlier value, if that is no older than the column's hold.
- A tag that is in its window already changes nothing. One that brings news to a closed window opens it again, and the
  reading then goes out a second time. Its y goes out only once.
- The tags of a file come in the order of time. There a window closes only when the file's time has left it.
- On a topic, a window also closes when the other sensors' readings overtake it: see `overtaking.py`.
- Tags whose own message says maintenance or query go *aside*, to a second row that follows their sensor's. Its windows
  read what the sensor holds, and change nothing there.
- Where a standing mode says so instead, the windows are the sensor's own, but no measurement holds their numbers.

Each step depends on the one before, so this is compiled. `kernel.py` has the loops, and `layout.py` their arrays.
"""
