# What arXiv 2602.16429 claims, in our words, and the cells that test it. docs/results.md explains the keys.
claims:
  - says: On AppWorld, TabAgent shortlists tools as precisely as published.
    topic: AppWorld P@R
    paper: P@R 66 to 96 over five apps (v2, Table 1)
    test: reaches
    over: apps
    heads: &with-synthesis tabagent-paper-synth
    cells: &apps
      {benchmark: appworld, decision: tool-shortlisting, slice: [amazon, gmail, phone, simple_note, spotify],
       method: "{M}", metric: p_at_r}
  - says: On AppWorld, a list of nine holds nearly every tool needed.
    topic: AppWorld Recall@9
    paper: Recall@9 92 to 100 (v2, Table 1)
    test: reaches
    over: apps
    heads: *with-synthesis
    cells: {<<: *apps, metric: recall_at_9}
  - says: On each AppWorld app, TabAgent leads or ties BM25.
    topic: leads or ties BM25 on AppWorld
    paper: P@R 61 to 96 against 19 to 42 (v1, Tables 1 and 9)
    test: no-loss
    over: apps
    heads: &any-head [tabagent-paper-synth, tabagent-paper]
    cells: {<<: *apps, method: &bm25 "{M}-minus-bm25", metric: p_at_r_delta}
  - says: On each AppWorld app, TabAgent leads or ties dense retrieval.
    topic: leads or ties dense retrieval on AppWorld
    paper: P@R -3 to +10 against the best of it (v1, Table 9)
    test: no-loss
    heads: *any-head
    cells: {<<: *apps, method: ["{M}-minus-dsr-zs", "{M}-minus-dsr-ft", "{M}-minus-dsr-ft-synth"],
            metric: p_at_r_delta}
  - says: On four AppWorld apps, TabAgent beats a prompted small LLM.
    topic: beats a prompted LLM on AppWorld
    paper: P@R +12 to +27 (v1, Tables 8 and 10)
    test: gain
    over: apps
    heads: *any-head
    cells: {<<: *apps, slice: [amazon, gmail, phone, spotify], method: "{M}-minus-few-shot", metric: p_at_r_delta}
  - says: On AppWorld, a fine-tuned small LLM leads or ties TabAgent.
    topic: a tuned LLM leads or ties it on AppWorld
    paper: P@R 67 to 100 against 66 to 96 (v2, Table 1)
    test: no-loss
    heads: *any-head
    cells: {<<: *apps, slice: all, method: "ft-slm-minus-{M}", metric: p_at_r_delta}
  - says: TabSynth improves shortlisting on AppWorld.
    topic: synthesis helps on AppWorld
    paper: P@R +14 on average (v1, text)
    test: gain
    cells: {<<: *apps, slice: all, method: &synthesis "{M}-synth-minus-{M}", metric: p_at_r_delta}
  - says: On Spotify, TabSynth does harm.
    topic: synthesis harms on Spotify
    paper: P@R 70 to 61 (v2, Table 1)
    test: loss
    cells: {<<: *apps, slice: spotify, method: *synthesis, metric: p_at_r_delta}

  - says: On τ²-bench, TabAgent shortlists tools as precisely as published.
    topic: τ² P@R
    paper: P@R 72 to 85 (v2, Table 1)
    test: reaches
    over: catalogs
    cells: &domains
      {benchmark: tau2, decision: tool-shortlisting, slice: [airline, retail, telecom, all], method: "{M}",
       metric: p_at_r}
  - says: On τ²-bench, a list of nine holds nearly every tool needed, also over the merged catalog.
    topic: τ² Recall@9
    paper: Recall@9 96 to 100 (v2, Table 11)
    test: reaches
    over: catalogs
    cells: {<<: *domains, metric: recall_at_9}
  - says: On each τ²-bench domain, TabAgent beats BM25.
    topic: beats BM25 on τ²
    paper: P@R +42 to +49 (v2, Table 1)
    test: gain
    over: catalogs
    cells: {<<: *domains, method: *bm25, metric: p_at_r_delta}
  - says: On each τ²-bench domain, TabAgent beats dense retrieval.
    topic: beats dense retrieval on τ²
    paper: P@R +27 or more (v2, Table 1)
    test: gain
    cells: {<<: *domains, method: &dense ["{M}-minus-dsr-zs", "{M}-minus-dsr-ft"], metric: p_at_r_delta}
  - says: On each τ²-bench domain, TabAgent beats the prompted and the fine-tuned LLM.
    topic: beats the LLMs on τ²
    paper: P@R +12 or more (v2, Table 1)
    test: gain
    cells: {<<: *domains, method: &llms ["{M}-minus-few-shot", "{M}-minus-ft-slm"], metric: p_at_r_delta}

  - says: On SkillsBench, TabAgent selects skills as well as published.
    topic: SkillsBench P@R and Recall@9
    paper: P@R 80, Recall@9 91 (v2, Table 1)
    test: reaches
    over: metrics
    cells: &skills {benchmark: skillsbench, decision: skill-selection, method: "{M}", metric: [p_at_r, recall_at_9]}
  - says: On SkillsBench, TabAgent beats BM25.
    topic: beats BM25 on SkillsBench
    paper: P@R +14.7 (v2, Table 20)
    test: gain
    cells: {<<: *skills, method: *bm25, metric: p_at_r_delta}
  - says: On SkillsBench, TabAgent beats dense retrieval.
    topic: beats dense retrieval on SkillsBench
    paper: P@R +5.1 against the fine-tuned one, +29 against the untuned (v2, Tables 1 and 20)
    test: gain
    over: retrievers
    cells: {<<: *skills, method: *dense, metric: p_at_r_delta}
  - says: On SkillsBench, TabAgent beats the prompted and the fine-tuned LLM.
    topic: beats the LLMs on SkillsBench
    paper: P@R 80 against 33 and 52 (v2, Table 1)
    test: gain
    cells: {<<: *skills, method: *llms, metric: p_at_r_delta}

  - says: TabAgent selects AppWorld's apps as well as published.
    topic: app selection macro-F1
    paper: macro-F1 97 (v2, Table 1)
    test: reaches
    cells: &selection {benchmark: appworld, decision: app-selection, method: "{M}", metric: macro_f1}
  - says: At selecting AppWorld's apps, TabAgent beats dense retrieval.
    topic: beats dense retrieval at app selection
    paper: macro-F1 97 against 92 (v2, Table 1)
    test: gain
    over: retrievers
    cells: {<<: *selection, method: *dense, metric: macro_f1_delta}
  - says: TabAgent selects Mind2Web's operation as well as published.
    topic: Mind2Web operation macro-F1
    paper: macro-F1 92 (v2, Table 1)
    test: reaches
    cells: &operation {benchmark: mind2web, decision: operation-selection, method: "{M}", metric: macro_f1}
  - says: At selecting Mind2Web's operation, TabAgent beats retrieval.
    topic: beats retrieval at Mind2Web's operation
    paper: macro-F1 92 against 84 at best (v2, Table 1)
    test: gain
    over: retrievers
    cells: {<<: *operation, method: &retrieval [*bm25, "{M}-minus-dsr-zs", "{M}-minus-dsr-ft"], metric: macro_f1_delta}
  - says: TabAgent finds Mind2Web's element as often as published.
    topic: Mind2Web element Recall@3
    paper: Recall@3 68, 74 and 72 (v2, Table 1)
    test: reaches
    over: domains
    heads: *with-synthesis
    cells: &elements
      {benchmark: mind2web, decision: element-selection, slice: [entertainment, shopping, travel], method: "{M}",
       metric: recall_at_3}
  - says: At finding Mind2Web's element, TabAgent beats retrieval in each domain.
    topic: beats retrieval at Mind2Web's element
    paper: Recall@3 68 to 74 against 23 at best (v2, Table 1)
    test: gain
    heads: *any-head
    cells: {<<: *elements, method: *retrieval, metric: recall_at_3_delta}
  - says: At finding Mind2Web's element, TabAgent beats the prompted LLM and the tuned cross-encoder in each domain.
    topic: beats the LLM and the cross-encoder at Mind2Web's element
    paper: Recall@3 68 to 74 against 48 at best (v2, Table 1)
    test: gain
    heads: *any-head
    cells: {<<: *elements, method: ["{M}-minus-few-shot", "{M}-minus-cross-encoder"], metric: recall_at_3_delta}
  - says: TabSynth improves element selection on Mind2Web.
    topic: synthesis helps on Mind2Web
    paper: Recall@3 +8 to +10 (v2, Table 1)
    test: gain
    size: 8
    cells: {<<: *elements, slice: all, method: *synthesis, metric: recall_at_3_delta}

  - says: TabAgent routes to AppWorld's sub-agents no worse than the best fixed one.
    topic: sub-agent routing ties the best fixed choice
    paper: Route@1 +2.3 [-0.5, +5.1] (v2, Table 20)
    test: no-loss
    cells: &routing
      {benchmark: appworld, decision: subagent-routing, method: "{M}-minus-best-fixed", metric: route_at_1_delta}
  - says: TabAgent routes to models no worse than the best fixed one.
    topic: model routing ties the best fixed choice
    paper: Route@1 +0.4 [-3.5, +4.6] (v2, Table 20)
    test: no-loss
    cells: {<<: *routing, benchmark: llmrouterbench, decision: model-routing}
  - says: TabAgent gates skills no worse than always activating them.
    topic: skill gating ties always activating
    paper: Route@1 -1.3 [-3.8, +0.7] (v2, Table 20)
    test: no-loss
    cells: {<<: *routing, benchmark: skillsbench, decision: skill-gating}
  - says: Routing to sub-agents closes part of the gap between chance and the oracle.
    topic: sub-agent routing beats chance
    paper: Route@1 38, between 16 and 58 (v2, Table 1)
    test: gain
    cells: {<<: *routing, method: "{M}-minus-chance"}
  - says: On each policy decision, TabAgent closes at least 22% of that gap.
    topic: routing closes 22% of the headroom
    paper: headroom 22 to 54% (v2, text)
    test: reaches
    over: decisions
    bound: 22
    cells:
      - &headroom {<<: *routing, method: "{M}", metric: headroom}
      - {<<: *headroom, benchmark: llmrouterbench, decision: model-routing}
      - {<<: *headroom, benchmark: skillsbench, decision: skill-gating}
  - says: A prompted LLM routes to sub-agents no better than the best fixed one.
    topic: a prompted LLM routes no better than a fixed choice
    paper: Route@1 23 against 36 (v2, Table 1)
    test: no-loss
    cells: {<<: *routing, method: best-fixed-minus-few-shot}

  - says: A decision takes under three milliseconds.
    topic: seconds for a decision
    paper: 2.682 ms for one pass of the head (v2, Table 15)
    test: stays-under
    study: cost
    cells: &latency {<<: *apps, slice: all, metric: latency_s}
  - says: TabAgent decides faster than the LLM it replaces, taken at its published time.
    topic: faster than the LLM
    paper: 2.682 ms against 7.5 s (v2, Table 15)
    test: loss
    study: cost
    cells: *latency
    minus: {method: gpt-5.4}
  - says: TabAgent decides for less than the LLM it replaces, taken at its published charge.
    topic: cheaper than the LLM
    paper: $0.0000002 against $0.052 (v2, Table 15)
    test: loss
    study: cost
    cells: {<<: *latency, metric: cost_usd}
    minus: {method: gpt-5.4}
  - says: In a live agent, TabAgent keeps task success where the LLM had it.
    topic: live task success is kept
    paper: -2.1 points [-18.8, +16.7] on 24 tasks (v2, Table 3)
    test: no-loss
    study: in-the-loop
    heads: tabagent
    cells: {<<: *apps, slice: live, method: "{M}-minus-llm", metric: task_success_delta}
  - says: A head trained on one agent serves another nearly as well.
    topic: change in P@R on another agent
    paper: P@R -3.1, from 76.6 to 73.5 (v2, Table 2)
    test: reaches
    bound: -3.1
    study: transfer
    cells: {<<: *domains, slice: cross-minus-own, metric: p_at_r_delta}
  - says: Classical heads owe their quality to the feature card.
    topic: classical heads need the card
    paper: P@R 58 to 80 with it, 10 to 21 without (v2, Figure 3)
    test: gain
    study: head-ablation
    over: heads
    quorum: most
    cells: {<<: *skills, slice: with-card, method: [catboost, histgbm, random-forest, logistic-regression, mlp],
            metric: p_at_r}
    minus: {slice: without-card}
  - says: The full card beats the task description alone.
    topic: the full card beats the description
    paper: P@R +24.7% (v1, Figure 3)
    test: gain
    study: feature-ablation
    needs: &thoughts the agent's thoughts and progress summaries
    found_in: &cuga CUGA trajectories
    cells: {<<: *apps, slice: all, method: "{M}-minus-{M}-description-only", metric: p_at_r_delta}
  - says: State and dependency features carry most of the head's scores, and schema features under half.
    topic: state and dependency features carry the scores
    paper: mean absolute SHAP, with no values given (v1)
    test: loss
    bound: 50
    study: shap
    needs: *thoughts
    found_in: *cuga
    cells: {<<: *apps, slice: "family:schema", metric: shap_share_pct}
  - says: About a hundred runs give 90% of the head's quality on AppWorld.
    topic: runs needed for 90% of its quality
    paper: 118 runs (v2, Table 17)
    test: stays-under
    study: data-efficiency
    cells: {<<: *apps, slice: all, metric: trajectories_to_90_pct}
  - says: Among a hundred wrong skills, TabAgent still ranks the right ones first.
    topic: P@R among 100 wrong skills
    paper: P@R 81.7 (v2, Figure 2)
    test: reaches
    study: overload
    cells: {<<: *skills, slice: k-100, metric: p_at_r}
  - says: With few wrong skills on offer or many, TabAgent stays above a cross-encoder.
    topic: beats a cross-encoder under overload
    paper: P@R 96.5 to 81.7, against 81.7 to 36.5 (v2, Figure 2)
    test: gain
    study: overload
    cells: {<<: *skills, slice: [k-3, k-10, k-100], method: "{M}-minus-cross-encoder", metric: p_at_r_delta}
  - says: Renaming the tools lowers the head's quality.
    topic: renaming tools hurts
    paper: P@R -22.3 (v2, Table 21)
    test: loss
    study: renamed-tools
    cells: {<<: *domains, slice: own-agent-mean, method: "{M}-hashed-names-minus-{M}", metric: p_at_r_delta}
  - says: The gap between scores tells when the head is wrong.
    topic: AUROC for spotting its errors
    paper: AUROC 88 (v2, text)
    test: reaches
    study: calibration
    cells: {<<: *apps, slice: all, method: "{M}-score-gap", metric: error_detection_auroc}
