# Rank each task's right candidates among K of its wrong ones, from the same held-out scores.
study: overload
sets:
  - {source: skillsbench, decision: skill-selection, protocol: paper}
  - {source: mind2web, decision: element-selection, protocol: paper, pool_groups: true}
methods: [tabagent, tabagent-paper, minilm-lr, bm25, cross-encoder]  # The last needs --neural.
seeds: [20260720]
negatives: [3, 5, 10, 20, 50, 100, 150, 190, 200]
draws: 30
project_to: [400, 800]
