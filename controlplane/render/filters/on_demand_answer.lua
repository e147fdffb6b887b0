-- Runs once the control plane has sent the cluster that stands for a host, or has failed to.

function envoy_on_request(handle)
  local info = handle:streamInfo()
  local found = info:dynamicMetadata():get("meshctl.on_demand") or {}
  if found.host and not found.state then
    return
  end
  local state = "unavailable"
  if info:filterState():get("meshctl.on_demand_cluster") ~= "-" then
    state = "answered"
  elseif found.address then
    state = found.identities == "" and "plain-fallback" or "mutual-tls-fallback"
  end
  info:dynamicMetadata():set("meshctl.on_demand", "state", state)
  handle:headers():remove("x-meshctl-on-demand")
  handle:clearRouteCache()
end
