# BPO: which of 32 recruiting-analytics tools does a question need?
benchmark: bpo

decisions:
  tool-shortlisting:
    metrics: [p_at_r, recall_at_3, recall_at_9]

methods: [tabagent, tabagent-static, tabagent-paper, tabagent-paper-synth, minilm-lr, bm25, popularity, chance,
          dsr-zs, dsr-ft, dsr-ft-synth, dsr-ft-masked, dsr-ft-masked-synth, few-shot, ft-slm]
seeds: [20260720, 20260726, 20260727]
