"""`igsm view`: one offline page that shows a model, or two, at work on single problems.

`page` gathers the data, from `problems`, `layout`, `solutions` and `beliefs`. `assets/` shows it.
"""

from igsm.viewer.page import write_viewer

__all__ = ["write_viewer"]
