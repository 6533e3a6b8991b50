# A made-up help-desk agent from a seeded generator. It shows the pipeline; its scores say nothing about real agents.
benchmark: example

methods: [tabagent-static, bm25, popularity, chance]  # No method here downloads a model.
decisions:
  tool-shortlisting:
    methods: [tabagent-static, tabagent-paper-static, bm25, popularity, chance]
  app-selection: {}
  ticket-triage: {}
  model-routing:
    metrics: [route_at_1, headroom, cost]
    methods: [tabagent-static, best-fixed, chance, oracle]
