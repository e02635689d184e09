"""Corrects each prediction by the residuals of stations at other sites. `model/network` has the mathematics.

stage   who is a station, and which network a row belongs to. Start here
rows    lays out a batch for it
"""
