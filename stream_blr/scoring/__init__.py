"""Scores a run against its references, compares it with published targets, and writes the report.

Scoring only reads the engine's results and snapshots, so it never changes a prediction. Start at `backtest.py`.

backtest        gathers all that is measured of one channel, from the parts below
scores          RMSE, bias, coverage and the like, kept as sums
verdict         whether calibrating is worth it: `trial` holds references out, `static_fit` is the rival, `chance`
                says which differences count, `suspects` finds wild references, and `verdict_words` has the sentences
period_means    hourly or daily means, and how well the units at one site agree in them
targets         the US EPA's targets
judging         which estimates are compared with the targets; `held_out` makes them if no reference was hidden
shifts          whether the references seem to be stamped at the wrong time
delays          whether some features seem to act on y only after a dead time
scores_file     what `--scores` writes
report/         what `--report` writes
"""
