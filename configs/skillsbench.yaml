# SkillsBench: which skills does a terminal task need, and is it better off with them?
benchmark: skillsbench
data:
  model: gemini-3.5-flash  # Whose runs give the rewards of skill gating.

decisions:
  skill-selection:
    metrics: [p_at_r, recall_at_9]
    methods: [tabagent, tabagent-static, tabagent-paper, minilm-lr, bm25, popularity, chance,
              dsr-zs, dsr-ft, dsr-ft-masked, cross-encoder, few-shot, ft-slm]
    paper_card:  # No prior: nearly every skill belongs to one task.
      features:
        - &task {name: task, family: state, type: text, operator: text, source: context.request}
        - {name: skill, family: schema, type: category, operator: category, source: id}
        - {name: skill_text, family: schema, type: text, operator: text, source: description}
        - {name: name_words, family: schema, type: number, operator: word-count, source: id_words}
        - {name: cosine, family: state, type: number, operator: centred-cosine, source: context.request}
        - {name: jaccard, family: state, type: number, operator: jaccard, source: context.request}
    caveats:
      cross-encoder: the model and its sample of negatives are our choice, as our sources do not give the paper's
    protocols:
      paper:
        views:
          few-shot: {request_chars: 500, candidate: null}
          ft-slm: {request_chars: 500, candidate: null}
  skill-gating:
    metrics: [route_at_1, headroom]
    methods: [tabagent, tabagent-static, tabagent-paper, best-fixed, chance, oracle, few-shot, ft-slm]
    paper_card:
      features:
        - *task
        - {name: task_words, family: state, type: number, operator: word-count, source: context.request}
        - {name: bundle, family: state, type: text, operator: text, source: context.skills}
        - {name: skill_count, family: state, type: number, operator: number, source: context.skill_count}
        - {name: cosine, family: state, type: number, operator: pair-cosine, source: "[context.request, context.skills]"}
        - {name: jaccard, family: state, type: number, operator: pair-jaccard, source: "[context.request, context.skills]"}
        - {name: arm, family: schema, type: category, operator: category, source: id}
    caveats:
      tabagent-paper: it learns the mean reward and sees the bundle in both arms, where the paper learns whether most trials pass

seeds: [20260720, 20260726, 20260727]
