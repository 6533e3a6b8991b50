# τ²-bench: which tools does a customer's opening message need, and which tool comes next?
benchmark: tau2
data:
  results: true  # False shrinks the paper edition from 372 MB to 8 MB, and leaves out next-tool-call.

decisions:
  tool-shortlisting:  # Each domain on its own, and as the slice `all` the merged catalog.
    metrics: [p_at_r, recall_at_9]
    methods: [tabagent, tabagent-paper, tabagent-paper-synth, bm25, popularity, chance,
              dsr-zs, dsr-ft, dsr-ft-synth, dsr-ft-masked, dsr-ft-masked-synth, few-shot, ft-slm]
    paper_card:
      features:
        - {name: message, family: state, type: text, operator: text, source: context.request}
        - {name: message_words, family: state, type: number, operator: word-count, source: context.request}
        - {name: tool, family: schema, type: category, operator: category, source: id}
        - {name: tool_description, family: schema, type: text, operator: text, source: description}
        - {name: cosine, family: state, type: number, operator: centred-cosine, source: context.request}
        - {name: jaccard, family: state, type: number, operator: jaccard, source: context.request}
        - {name: name_jaccard, family: state, type: number, operator: jaccard, source: context.request, against: id_words}
        # Only the paper's protocol tells the domain.
        - {name: in_domain, family: state, type: number, operator: listed, source: context.domain, against: domains}
        - {name: prior, family: dependency, type: number, operator: prior}
    editions:
      paper:  # As in the paper, inner folds pick among five ways to make four variants, which takes 20 more fits.
        synth: {kind: auto, variants: 4}
      compact:
        seeds: [20260720]
        caveats:
          tabagent-paper-synth: two rule paraphrases, to save time; the paper edition picks among five ways to make four
    protocols:
      paper:
        views:
          bm25: {request_chars: 400, candidate: null}
          dsr-*: {request_chars: 200, candidate: null}
          few-shot: {candidate: null}
          ft-slm: {candidate: null}
  next-tool-call:
    metrics: [p_at_r, recall_at_3, recall_at_7]
    methods: [tabagent, tabagent-paper, bm25, popularity, chance]
    seeds: [20260720]

folds: {stratify: true}
seeds: [20260720, 20260726, 20260727]
conceal_ids: true  # A telecom task's id lists its faults, and so its tools.
