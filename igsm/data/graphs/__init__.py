"""Draws a problem's graphs, as arrays. The modules, in the order in which a problem meets them:

- `sizes`: how many layers, items and operations it has.
- `structure`: the items of each layer, and the edges between them.
- `needed`: the parameters that the question needs, and their order.
- `formulas`: what each stated parameter is computed from.
- `operations` and `buckets`: the solution's operations, and the hash that assigns it to a split.
- `search`: repeats all that until the problem has the wanted `op` and split.
- `problems`: adds unneeded sentences, names and values.
- `questions` and `retries`: other questions about the same sentences, and mistakes taken back.

`parameters` numbers the parameters, `dependencies` follows their inputs, and `labels` gives what
the probes ask about. An array's last axis is its *lanes*: one for each problem that is drawn.
"""
