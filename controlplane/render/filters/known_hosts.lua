-- Finds the host that a request is for, by Envoy's rules for domains. `suffix`, `port` and `listed` are put before this.

local services, domains = {}, {}
for line in listed:gmatch("[^\n]+") do
  local kind, name, names, identities = line:match("^(%a) (%S+) (%S*) ?(%S*)$")
  local known = {host = kind == "o" and name or name .. suffix, is_headless = kind == "h"}
  if kind == "f" then
    known.address, known.identities = names:match("[^,]+") .. ":" .. port, identities
  end
  if kind ~= "o" then
    services[name] = known
  end
  for domain in names:gmatch("[^,]+") do
    domains[domain] = known
  end
end

local endings = {suffix, suffix .. ".", ".svc"}

local function service_spelt(name, namespace)
  local found = services[name] or (not name:find(".", 1, true) and services[name .. "." .. namespace])
  for _, ending in ipairs(endings) do
    found = found or (name:sub(-#ending) == ending and services[name:sub(1, -#ending - 1)])
  end
  return found
end

-- Envoy has matched the wildcard `own`, which may not be listed, so only a longer one can win. No domain is over 255 long.
local function look_up(name, namespace, own)
  local found = service_spelt(name, namespace) or domains[name]
  for start = math.max(2, #name - 255), #name do
    if found or "*" .. name:sub(start) == own then
      break
    end
    local service = name:sub(start, start) == "." and service_spelt(name:sub(start + 1), namespace)
    found = (service and service.is_headless and service) or domains["*" .. name:sub(start)]
  end
  return found
end

function envoy_on_request(handle)
  local route, metadata = handle:metadata(), handle:streamInfo():dynamicMetadata()
  local name = (handle:headers():get(":authority") or ""):lower():gsub(":[^:%]]*$", "")
  local known = look_up(name, route:get("namespace"), route:get("host")) or {host = route:get("host")}
  metadata:set("meshctl.on_demand", "host", known.host)
  if known.host ~= route:get("host") then
    metadata:set("meshctl.on_demand", "state", "asking")
    handle:headers():replace("x-meshctl-on-demand", "on-demand|" .. known.host)
    if known.address then
      metadata:set("meshctl.on_demand", "address", known.address)
      metadata:set("meshctl.on_demand", "identities", known.identities)
    end
  end
  handle:clearRouteCache()
end
