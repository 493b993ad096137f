"""An endpoint in front of a paid AI API, and a runaway script that cannot run up its bill.

Run `python -m examples.spending` to watch an hour pass on a fake clock.
"""
