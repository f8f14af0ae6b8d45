"""Runs in a job until its server has tried each node, and prints whether each one's samples came by scrape.

The command `query` cannot tell, because it first fills the server from the journals.
"""

import json
import sys
import time
from pathlib import Path

from omnistat_lite.store.client import Client
from omnistat_lite.supervisor.session import live_server

# The first scrape may begin as much as a minute after the start, and one that gets no answer may take
# another minute to fail.
deadline = time.monotonic() + 130
client = Client(*live_server(Path(sys.argv[1])))
while True:
    targets = client.request("/api/v1/targets", "GET").json()["data"]["activeTargets"]
    failed = sum(bool(each["lastError"]) for each in targets)
    client.flush()
    stored = client.query("last_over_time(omnistat_info[5m])", round(1000 * time.time()))["result"]
    came = {each["metric"]["instance"] for each in stored}
    if len(came) + failed >= int(sys.argv[2]) or time.monotonic() > deadline:
        break
    time.sleep(1)
print(json.dumps({"scraped": sorted(came), "failed": failed}))
