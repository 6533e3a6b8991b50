# LLMRouterBench: which model should take a task? The compact edition is a stand-in, from two other routing tables.
benchmark: llmrouterbench
data:
  results: null  # A folder such as results/bench/tau2/test, to read in place of any download.

decisions:
  model-routing:
    metrics: [route_at_1, headroom]
    editions:
      compact: {seeds: [20260720]}
  model-routing-with-cost:  # The arm with the best expected reward minus cost_weight x its mean cost in training.
    metrics: [route_at_1, cost]
    methods: [tabagent, tabagent-static, tabagent-paper,
              best-fixed, oracle]  # With a cost weight, chance would take the cheapest.
    cost_weight: 1  # Per dollar: a solved task is worth one.
    editions:
      # These queries cost a ten-thousandth of a dollar, so here a right answer is worth a tenth of a cent.
      compact: {cost_weight: 1000, seeds: [20260720]}

methods: [tabagent, tabagent-static, tabagent-paper,
          minilm-lr, bm25, best-fixed, chance, oracle, dsr-zs, dsr-ft, few-shot, ft-slm]
seeds: [20260720, 20260726, 20260727]
paper_card:
  features:
    - {name: query, family: state, type: text, operator: text, source: context.request}
    - {name: query_words, family: state, type: number, operator: word-count, source: context.request}
    - {name: query_chars, family: state, type: number, operator: number, source: length(context.request)}
    - name: domain_guess
      family: state
      type: category
      operator: category
      source: >-
        (contains(context.request, 'flight') || contains(context.request, 'reservation')) && 'airline'
        || contains(context.request, 'order') && 'retail'
        || (contains(context.request, 'phone') || contains(context.request, 'mobile')) && 'telecom'
    - {name: model, family: schema, type: category, operator: category, source: id}
    - {name: family, family: schema, type: category, operator: category, source: family}
    - {name: reasoning, family: schema, type: number, operator: number, source: reasoning}
    # A price's rank would offer a tree no further split.
    - {name: input_price, family: schema, type: number, operator: number, source: input_price}
    - {name: output_price, family: schema, type: number, operator: number, source: output_price}
    - {name: prior, family: dependency, type: number, operator: prior}
    - {name: prior_rank, family: dependency, type: number, operator: prior-rank}
    - {name: mean_cost, family: dependency, type: number, operator: mean-cost}
    - {name: neighbours, family: dependency, type: number, operator: neighbour-outcome, source: context.request}
    - {name: ease, family: dependency, type: number, operator: neighbour-ease, source: context.request}
caveats:
  tabagent-paper: the paper's list prices and its keywords for the domain are not published
