"""A gateway's preStop hook. `meshctl proxy init --gateway` writes it beside the bootstrap, for bash to run."""

from controlplane import ports

FILE_NAME = "drain.sh"
SCRIPT = rf"""#!/bin/bash
# Ask clients to reconnect, serve for $1 seconds while load balancers catch up, then wait for the last connection
# until $2 seconds have passed. Only bash's builtins are used: a read from a silent socket is the sleep.
admin() {{
  exec 3<>/dev/tcp/127.0.0.1/{ports.PROXY_ADMIN} || exit 0
  printf '%s HTTP/1.1\r\nHost: admin\r\nConnection: close\r\n\r\n' "$1" >&3
  read -r -d '' -t 5 -u 3 answer
}}
pause() {{ read -r -t 1 <>/dev/tcp/127.0.0.1/{ports.PROXY_ADMIN} || [ $? -gt 128 ] || exit 0; }}
has_clients() {{
  admin 'GET /stats?filter=^listener.*_[0-9]*.downstream_cx_active'
  while read -r name count; do
    case $name in
      {" | ".join(f"*_{port}.*" for port in sorted(ports.PROXY_OWN))} | *.worker_*) ;;
      listener.*) [ "$count" = 0 ] || return 0 ;;
    esac
  done <<<"$answer"
  return 1
}}
admin 'POST /drain_listeners?graceful&skip_exit'
for ((served = 0; served < ${{1:-5}}; served++)); do pause; done
while [ $SECONDS -lt "${{2:-25}}" ] && has_clients; do pause; done
exit 0
"""
