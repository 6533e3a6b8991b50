"""The studies of the paper, one module each. `study.py` says what a study is."""
