# Each learner on the card's features, and on the bare vectors of task and skill.
study: head-ablation
sets:
  - {source: skillsbench, decision: skill-selection, protocol: paper}
heads: [catboost, lightgbm, xgboost, histgbm, random-forest, logistic-regression, mlp,
        ft-transformer, tabstar, tabpfn, carte, tp-berta]  # The last five: see docs/reproducing.md.
# These three keep all the studies within minutes. For the paper's protocol set the first two to null.
negatives_per_positive: 8
dimensions: 16
seeds: [20260720]
