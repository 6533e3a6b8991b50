"""The studies of the paper. `study.py` says what a study is."""
