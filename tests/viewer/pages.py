"""What the viewer's tests share."""

import json
import re

QUICK_PROBE = ["--config.probe.head_problems=4096"]
TYPED = (
    "Old Town's Corner Market needs Old Town's Village Grocer.\r\n"
    "Harbor Quarter's Corner Market needs nothing.  Old Town's Village Grocer needs nothing.\n"
    "What does Old Town's Corner Market need?"
)


def data_of(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page.read_text(), re.S)[1])
