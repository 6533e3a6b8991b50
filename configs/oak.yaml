# OAK: which of a health insurer's 19 tools does a member's question need?
benchmark: oak
data:
  descriptions: true  # From the makers' package, in an environment of its own. Without it: names only.

decisions:
  tool-shortlisting:
    metrics: [p_at_r, recall_at_3, recall_at_9, ndcg_at_10, mrr, map]

methods: [tabagent, tabagent-static, tabagent-paper, tabagent-paper-synth, minilm-lr, bm25, popularity, chance,
          dsr-zs, dsr-ft, dsr-ft-synth, dsr-ft-masked, dsr-ft-masked-synth, few-shot, ft-slm]
seeds: [20260720, 20260726, 20260727]
