"""Cross-validate methods on decision sets.

In memory: `cross_validation` splits and scores, `metrics` and `statistics` measure, and `comparison` joins the three.

`eval` and `reproduce` do the same in three steps, so that the work can be cached and spread over machines:

1. `plan` reads the options and each `config`, loads the data, and lists the `units`: single fits, and `studies`.
2. `run` takes each unit's outcome from the `cache`, or computes it here or on `workers`.
3. `collect` puts the outcomes of one run, or of its shards, together as `results`.

The methods are named in `registry`, and take their settings from `methods`. Users bring theirs through `own_methods`
and `run_files`.
"""
