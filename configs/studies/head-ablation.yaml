# Each learner on the card's features, and on the bare vectors of task and skill.
study: head-ablation
sets:
  - {source: skillsbench, decision: skill-selection, protocol: paper}
heads: [catboost, lightgbm, xgboost, histgbm, random-forest, logistic-regression, mlp,
        ft-transformer, tabstar, tabpfn, carte, tp-berta]  # The last five: see docs/reproducing.md.
# These two keep all the studies within minutes. The paper has whole vectors (null) and three seeds.
dimensions: 16
seeds: [20260720]
