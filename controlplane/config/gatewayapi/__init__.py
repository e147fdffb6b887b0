"""The kinds of the Kubernetes Gateway API.

Another controller's objects are none of our business, so a value keeps its parser's `problems` until it is known
to be ours.
"""
