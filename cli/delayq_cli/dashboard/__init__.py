"""The dashboard: a page of plain files, and a loopback server that asks the queue's API on its behalf."""
