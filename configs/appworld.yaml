# AppWorld: which APIs of an app, which apps, and which agent system does a task need?
benchmark: appworld
data:  # Each key is explained in docs/benchmarks.md.
  root: null  # The folder that holds AppWorld's `data`. Null: $APPWORLD_ROOT, else a download into the cache.
  outputs: []  # Further experiments: your own, or the leaderboard's unpacked bundles.
  labels: null  # One system whose runs alone give the labels. `cuga` fetches CUGA's from the leaderboard.
  cuga: []  # CUGA trajectories. With these, tool shortlisting has one decision per shortlister call.
  # apps: [amazon, gmail, phone, simple_note, spotify]  # The apps whose tools are shortlisted.
  # invalid_outcomes: [funcall_deepseekv4flash_test_normal]  # Experiments that give labels, and never rewards.

decisions:
  tool-shortlisting:
    metrics: [p_at_r, recall_at_7, recall_at_9, ndcg_at_10, mrr, map]
    protocols: &one_strict_seed  # This keeps the whole run under ten minutes. The paper's protocol has its three seeds.
      strict: {seeds: [20260720]}
  app-selection:
    metrics: [macro_f1, precision, recall, accuracy, auc]
    methods: [tabagent, tabagent-static, tabagent-paper, tabagent-paper-synth, minilm-lr, bm25, popularity, chance,
              dsr-zs, dsr-ft, dsr-ft-masked]
    protocols: *one_strict_seed
  subagent-routing:
    metrics: [route_at_1, headroom]
    methods: [tabagent, tabagent-static, tabagent-paper, tabagent-paper-synth, minilm-lr, bm25, best-fixed, chance, oracle,
              dsr-zs, dsr-ft, few-shot, ft-slm]

methods: [tabagent, tabagent-static, tabagent-paper, tabagent-paper-synth, minilm-lr, bm25, popularity, chance,
          dsr-zs, dsr-ft, dsr-ft-synth, dsr-ft-masked, dsr-ft-masked-synth, few-shot, ft-slm]
caveats:
  "*-synth": rule paraphrases as in v2, whose AppWorld figures repeat those of v1, where an LLM wrote the rows
folds: {count: 5, stratify: true, seed: 0}
seeds: [20260720, 20260726, 20260727]
bootstrap: {resamples: 2000, interval: bca}
conceal_ids: true  # An id such as "<task>:phone" would give the label of app selection away.
