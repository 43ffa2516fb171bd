"""Tells people and other programs about reviews and alerts, and takes people's answers.

`protocol` says what a channel is, `registry` lists the channels, and each has a folder of its own.
"""
