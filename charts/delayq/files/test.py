"""`helm test`: a message goes through the injected sidecar and comes back when it is due."""

import json
import os
import sys
import time
import urllib.request

QUEUE = f"{os.environ['DELAYQ_URL']}/v1/queues/{sys.argv[1]}"


def post(path, document):
    request = urllib.request.Request(QUEUE + path, json.dumps(document).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)


for _ in range(90):  # The pod may start before the operator has made the queue's table.
    try:
        started = time.monotonic()
        sent = post("/messages?delay=1s", {"hello": "helm"})
        break
    except OSError as error:
        print("the queue is not ready:", error, flush=True)
        time.sleep(1)
else:
    sys.exit("the queue never became ready: see `kubectl describe delayedqueue`")

for _ in range(5):
    messages = post("/receive", {"max": 10, "wait": "10s"})["messages"]
    if messages:
        post("/ack", {"receipts": [message["receipt"] for message in messages]})
    if any(message["id"] == sent["id"] for message in messages):
        waited = time.monotonic() - started
        print(f"a message with a delay of 1 s came back after {waited:.2f} s")
        sys.exit(waited < 1)
sys.exit("the message did not come back")
