"""The most headers that a sidecar takes in a request, and any proxy in a response.

They are above what HTTP servers and clients take by default, so that it is the application that refuses.
"""

HEADERS_KB = 2048
HEADER_COUNT = 2000
