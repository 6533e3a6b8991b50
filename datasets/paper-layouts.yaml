# The tables and figures of arXiv 2602.16429, and those of our studies. docs/results.md explains the keys.
# A name is also the name of the files: it starts with v1-, v2-, study- or benchmarks-.
labels:
  p_at_r: P@R
  recall_at_3: Recall@3
  recall_at_5: Recall@5
  recall_at_7: Recall@7
  recall_at_9: Recall@9
  macro_f1: Macro-F1
  route_at_1: Route@1
  auc: AUC
  accuracy: Accuracy
  precision: Precision
  recall: Recall
  headroom: Headroom
  p_at_r_delta: Δ P@R
  recall_at_3_delta: Δ Recall@3
  macro_f1_delta: Δ Macro-F1
  route_at_1_delta: Δ Route@1
  latency_s_delta: Δ Median, s
  cost_usd_delta: Δ Cost, $
  task_success: Success
  task_success_delta: Δ Success
  verdict_agreement_pct: Same outcome, %
  p_at_r_significant: P@R
  recall_at_7_significant: Recall@7
  recall_at_9_significant: Recall@9
  p_at_r_gain_pct: P@R gain, %
  recall_at_7_gain_pct: Recall@7 gain, %
  recall_at_9_gain_pct: Recall@9 gain, %
  p_at_r_projected: P@R, projected
  latency_s: Median, s
  latency_p95_s: 95th percentile, s
  cost_usd: Cost, $
  refit_s: Refit, s
  on_pareto_front: On the front
  trajectories_to_90_pct: Runs to 90%
  trajectories_to_50_pct: Runs to 50%
  fit_ceiling: Ceiling
  fit_scale: Scale
  fit_exponent: Exponent
  fit_r2: R²
  shap_share_pct: Share of mean |SHAP|, %
  error_detection_auroc: AUROC for errors
  aurc: AURC
  ece: ECE
  brier: Brier
  coverage_pct: Coverage, %
  risk_pct: Risk, %
  confidence_pct: Confidence, %
  n_decisions: Decisions
  n_tasks: Decisions
  n_groups: Groups
  n_apis: Candidates
  n_tasks_easy: Easy
  n_tasks_medium: Medium
  n_tasks_hard: Hard
  share_pct: Share, %
  tools_per_task_mean: Mean
  tools_per_task_median: Median
  tools_per_task_sd: SD
  tools_per_task_min: Min
  tools_per_task_max: Max
  tools_per_task_cv: CV
  novel_composition_share_pct: Unseen combination, %
  unseen_tool_share_pct: Unseen tool, %
  misses_unseen_pct: Misses unseen, %
  misses_rare_pct: Misses rare, %
  misses_common_pct: Misses common, %

not_rebuilt:
  - A table is left out where these results hold none of its cells. Those that come from a study are under Studies.
  - >-
    Never rebuilt: v1's Table 11, whose two inputs are not described, and its Tables 14 and 15, which need feature
    discovery by three frontier models and people to rank the features.

layouts:
  benchmarks-overview:
    title: Each decision, on its first metric
    where: {slice: all}
    rows: {method: "*"}
    columns: {slice: all}
    without: {metric: cost}  # Its scale is not 0 to 100.
    protocol: strict
    first_metric_only: true
    table: false
    chart: dots

  v2-table-1:
    title: "v2, Table 1: ranking and classification"
    sources: v2 table-1
    rows: &first-metrics
      - {benchmark: appworld, decision: tool-shortlisting, metric: p_at_r,
         slice: &apps [amazon, gmail, phone, simple_note, spotify]}
      - {benchmark: tau2, decision: tool-shortlisting, metric: p_at_r, slice: &domains [airline, retail, telecom, all]}
      - {benchmark: [oak, bpo, skillsbench], metric: p_at_r, slice: all}
      - {benchmark: [appworld, mind2web], metric: macro_f1, slice: all}
      - {benchmark: mind2web, metric: recall_at_3, slice: &web [entertainment, shopping, travel]}
    columns: {method: [tabagent-paper, tabagent-paper-synth, chance, bm25, dsr-zs, dsr-ft, few-shot, ft-slm, tabagent]}
    note: >-
      The order of rows and columns is ours, since only the values of v2 are known. On AppWorld it gives only the better
      of its two variants, which stands beside the one that v1 shows it to be.
  v2-table-1-recall:
    title: "v2, Table 1: recall of a longer list"
    sources: v2 table-1
    rows:
      - {benchmark: appworld, decision: tool-shortlisting, metric: recall_at_9, slice: *apps}
      - {benchmark: tau2, decision: tool-shortlisting, metric: recall_at_9, slice: *domains}
      - {benchmark: [oak, bpo, skillsbench], metric: recall_at_9, slice: all}
      - {benchmark: mind2web, metric: recall_at_5, slice: *web}
    columns:
      method: [tabagent-paper, tabagent-paper-synth, chance, bm25, minilm-lr, dsr-zs, dsr-ft, few-shot, ft-slm, tabagent]
  v2-table-1-policies:
    title: "v2, Table 1: Route@1 of the policy decisions"
    sources: v2 table-1
    where: {metric: route_at_1}
    rows:
      benchmark: [appworld, llmrouterbench, skillsbench]
      decision: [subagent-routing, model-routing, skill-gating]
      slice: all
    columns:
      method: [tabagent-paper, best-fixed, chance, oracle, bm25, minilm-lr, dsr-zs, dsr-ft, few-shot, ft-slm, tabagent]
  v2-table-1-further:
    title: "v2, Table 1: the same rows for methods that the paper lacks"
    sources: v2 table-1
    rows: *first-metrics
    columns: {method: [tabagent-paper, popularity, minilm-lr, dsr-ft-masked, tabagent, tabagent-static]}
  v2-table-11:
    title: "v2, Table 11: Recall@9 on τ²-bench"
    sources: v2 table-11
    where: {benchmark: tau2, decision: tool-shortlisting, metric: recall_at_9}
    rows: {slice: *domains}
    columns: {method: [tabagent-paper, popularity, minilm-lr, chance, tabagent, tabagent-static]}
  v2-table-20:
    title: "v2, Table 20: paired differences"
    sources: v2 table-20
    where: {slice: all}
    rows:
      - {benchmark: skillsbench, decision: skill-selection, metric: p_at_r_delta,
         method: [tabagent-paper-minus-bm25, tabagent-paper-minus-dsr-ft, tabagent-minus-bm25, tabagent-minus-dsr-ft]}
      - {benchmark: [appworld, llmrouterbench, skillsbench], decision: [subagent-routing, model-routing, skill-gating],
         metric: route_at_1_delta, method: [tabagent-paper-minus-best-fixed, tabagent-minus-best-fixed]}
    columns: {slice: all}
    heading: Difference [95%]
  v1-table-1:
    title: "v1, Table 1: tool shortlisting on five AppWorld apps"
    sources: v1 table-1
    where: &shortlisting {benchmark: appworld, decision: tool-shortlisting}
    rows:
      metric: [p_at_r, recall_at_7, recall_at_9]
      method: [bm25, minilm-lr, dsr-zs, dsr-ft, dsr-ft-synth, "llama-*", few-shot, tabagent-paper, tabagent-paper-synth,
               tabagent, tabagent-static]
    columns: {slice: *apps}
  v1-table-7:
    title: "v1, Table 7: a clear gain over DSR-FT with synthesis, after Holm's correction"
    sources: v1 table-7
    where: *shortlisting
    rows:
      method: [tabagent-paper-synth-minus-dsr-ft-synth, tabagent-minus-dsr-ft-synth]
      metric: &significant [p_at_r_significant, recall_at_9_significant, recall_at_7_significant]
    columns: {slice: *apps}
  v1-table-8:
    title: "v1, Table 8: a clear gain over a prompted LLM, after Holm's correction"
    sources: v1 table-8
    where: *shortlisting
    rows:
      method: [tabagent-paper-synth-minus-llama-3.1-8b, tabagent-paper-synth-minus-few-shot, tabagent-minus-few-shot]
      metric: *significant
    columns: {slice: *apps}
  v1-table-9:
    title: "v1, Table 9: P@R against DSR-FT with synthesis"
    sources: v1 table-9
    where: {<<: *shortlisting, metric: [p_at_r, p_at_r_delta]}
    rows: {slice: *apps}
    columns: {method: [tabagent-paper-synth, dsr-ft-synth, tabagent-paper-synth-minus-dsr-ft-synth]}
  v1-table-10:
    title: "v1, Table 10: P@R against a prompted LLM"
    sources: v1 table-10
    where: {<<: *shortlisting, metric: [p_at_r, p_at_r_delta]}
    rows: {slice: *apps}
    columns:
      method: [tabagent-paper-synth, llama-3.1-8b, tabagent-paper-synth-minus-llama-3.1-8b,
               few-shot, tabagent-paper-synth-minus-few-shot]
  v1-table-13:
    title: "v1, Table 13: app selection"
    sources: v1 table-13
    where: {benchmark: appworld, decision: app-selection, slice: all}
    rows: {method: [minilm-lr, dsr-zs, dsr-ft, tabagent-paper, tabagent, tabagent-static]}
    columns: {metric: [auc, accuracy, precision, recall, macro_f1]}

  v2-table-2:
    title: "v2, Table 2: P@R when trained on one agent and tested on another"
    study: transfer
    sources: v2 table-2
    where: {metric: p_at_r}
    without: {slice: all}
    rows: {method: "*-trained-on-*"}
    columns: {slice: "*"}
    chart: heatmap
    x: Tested on
  study-transfer-means:
    title: Transfer, averaged over agents
    study: transfer
    sources: v2 table-2
    rows: {method: "*"}
    columns: {slice: [own-agent-mean, cross-agent-mean, cross-minus-own]}
  v2-figure-3:
    title: "v2, Figure 3: P@R of each head, with and without the card"
    study: head-ablation
    sources: v2 figure-3
    where: {metric: p_at_r}
    rows: {method: "*"}
    columns: {slice: [with-card, without-card]}
    chart: dots
  v1-figure-3:
    title: "v1, Figure 3: the full card, less one family, and the description alone"
    study: feature-ablation
    where: {slice: all}
    rows: {method: "*"}
    columns: {metric: [p_at_r, recall_at_7, recall_at_9]}
    chart: dots
    x: Score
  study-feature-gains:
    title: Gain of the full card over the description alone
    study: feature-ablation
    sources: v1 figure-3
    where: {slice: all}
    rows: {method: "*"}
    columns: {metric: "*_gain_pct"}
  study-task-complexity:
    title: Task complexity as a single-class decision
    study: task-complexity
    where: {slice: all}
    rows: {method: "*"}
    columns: {metric: [macro_f1, accuracy]}
    chart: dots
    x: Score
  v1-figure-8:
    title: "v1, Figure 8: SHAP by feature"
    study: shap
    where: {metric: shap_share_pct}
    rows: {slice: ["family:*", "feature:*"]}
    columns: {method: "*"}
    chart: dots
  v2-table-15:
    title: "v2, Table 15: time and cost of one decision"
    study: cost
    sources: [v2 table-15, v2 text]
    where: {slice: all}
    rows: {method: "*"}
    columns: {metric: [latency_s, latency_p95_s, cost_usd, refit_s]}
  v1-table-12:
    title: "v1, Table 12: cost and time of one decision"
    study: cost
    sources: v1 table-12
    where: {<<: *shortlisting, slice: all}
    rows: {method: "*"}
    columns: {metric: [cost_usd, latency_s]}
    note: v1 gives for gpt-4.1 the cost and the time that v2 gives for gpt-5.4.
  v2-figure-4:
    title: "v2, Figure 4: quality against latency and cost"
    study: cost
    sources: v2 figure-4
    where: {slice: all}
    rows: {method: "*"}
    columns: {metric: [latency_s, p_at_r, cost_usd, on_pareto_front]}
    chart: pareto
    x: Seconds per decision; a larger mark costs more
    y: P@R
  study-data-efficiency:
    title: P@R by number of training runs
    study: data-efficiency
    where: {metric: p_at_r}
    rows: {slice: "*"}
    columns: {method: "*"}
    chart: log-lines
    x: Training runs
    y: P@R
  v2-table-17:
    title: "v2, Table 17: runs needed, from the fitted curve"
    study: data-efficiency
    sources: [v2 table-17, v2 text]
    rows: {slice: "*", method: "*"}
    columns: {metric: ["trajectories_to_*", "fit_*"]}
  v2-figure-2:
    title: "v2, Figure 2: P@R among K wrong candidates"
    study: overload
    sources: v2 figure-2
    where: {metric: p_at_r}
    rows: {slice: "k-*"}
    columns: {method: "*"}
    chart: log-lines
    x: Wrong candidates on offer
    y: P@R
  study-overload-fit:
    title: The power law of overload, and its projection
    study: overload
    rows: {method: "*"}
    columns: {slice: "*", metric: ["fit_*", p_at_r_projected]}
  v2-table-21:
    title: "v2, Table 21: P@R with tools renamed at test time"
    study: renamed-tools
    sources: v2 table-21
    where: {metric: p_at_r}
    without: {slice: all}
    rows: {method: "*"}
    columns: {slice: [own-agent-mean, "*"]}
    drawn: {slice: own-agent-mean}
    chart: dots
  study-renamed-loss:
    title: What renaming costs
    study: renamed-tools
    sources: v2 table-21
    where: {slice: own-agent-mean}
    rows: {method: "*"}
    columns: {metric: p_at_r_delta}
  study-calibration:
    title: Calibration, and how well confidence spots errors
    study: calibration
    sources: v2 text
    where: {slice: all}
    rows: {method: "*"}
    columns: {metric: [error_detection_auroc, aurc, ece, brier, coverage_pct, risk_pct]}
  study-risk-coverage:
    title: Risk against coverage
    study: calibration
    where: {metric: risk_pct}
    rows: {slice: "coverage-*"}
    columns: {method: "*"}
    chart: lines
    x: Decisions kept by the head, %
    y: Risk, %
  study-reliability:
    title: Confidence against accuracy
    study: calibration
    rows: {slice: "bin-*"}
    columns: {method: "*", metric: [confidence_pct, accuracy, n_decisions]}
    chart: lines
    drawn: {metric: [confidence_pct, accuracy]}
    x: Bin of confidence
    y: "%"
  study-errors:
    title: P@R by what training had seen, and by number of tools needed
    study: errors
    where: {metric: p_at_r}
    rows: {slice: [all, "*seen-*", "tools-*"]}
    columns: {method: "*"}
    chart: dots
  study-error-shares:
    title: Unseen combinations, and the tools that were missed
    study: errors
    sources: v1 text
    where: {slice: all}
    rows: {method: "*"}
    columns: {metric: [novel_composition_share_pct, unseen_tool_share_pct, "misses_*"]}
  v1-table-2:
    title: "v1, Tables 2 and 5: decisions and candidates"
    study: statistics
    sources: [v1 table-3, v1 table-4, v1 table-5]
    where: {method: dataset}
    without: {slice: "tools-*"}
    rows: &own-slices {slice: [all, "*"]}
    columns: {metric: [n_tasks, share_pct, n_groups, n_apis]}
  v1-table-3:
    title: "v1, Table 3 and Figure 5: decisions by number of tools needed"
    study: statistics
    sources: v1 table-3
    rows: {slice: "tools-*"}
    columns: {metric: [n_tasks, share_pct]}
    chart: dots
    drawn: {metric: share_pct}
  v1-table-4:
    title: "v1, Table 4 and Figure 6: tools needed by a decision"
    study: statistics
    sources: v1 table-4
    without: {slice: "tools-*"}
    rows: *own-slices
    columns: {metric: [n_tasks, "tools_per_task_*"]}
    chart: dots
    drawn: {metric: tools_per_task_mean}
    x: Mean number of tools needed
  v1-table-6:
    title: "v1, Table 6 and Figure 4: decisions by difficulty"
    study: statistics
    sources: v1 table-6
    rows: *own-slices
    columns: {metric: [n_tasks_easy, n_tasks_medium, n_tasks_hard]}
    chart: dots
    x: Decisions
  v2-table-3:
    title: "v2, Table 3: task success in the loop"
    study: in-the-loop
    sources: [v2 table-3, v2 text]
    where: {slice: live}
    rows: {metric: ["task_success*", "*"], method: "*"}
    columns: {slice: live}
    heading: Here [95%]
    chart: dots
    drawn: {metric: "task_success*"}
    x: Task success, %
