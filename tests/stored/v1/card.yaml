# What the head reads of each decision. It also reads the history and the candidates' names and descriptions.
# source: a JMESPath expression over {context, history}. type and operator: text, category or number.
# The first text is the main one. To use your edits, run `tabagent onboard` again, or `tabagent train --card`.
version: 1
features:
- name: request
  family: state
  type: text
  operator: text
  source: context.request
  reason: A field of the context.
- name: last_result
  family: state
  type: category
  operator: category
  source: context.last_result
  reason: A field of the context.
- name: last_user
  family: state
  type: text
  operator: text
  source: context.last_user
  reason: A field of the context.
