"""A simulated fleet, run through the real pipeline.

simulation          drifting sensors, and the truth that they measure
embedded, broker    the two ways in which events become predictions
show, scoreboard    the paced run and its table
feed                the same fleet in real time, for a daemon that runs elsewhere
figure              epistemic uncertainty in four panels
"""
