-- Makes an HTTP probe for the kubelet. The request comes from the route's metadata and only the status goes back,
-- so whoever reaches this port can neither shape what the application is asked nor read its answer.

local MOST_REQUESTS = 10
local REDIRECTS = { ["301"] = true, ["302"] = true, ["303"] = true, ["307"] = true, ["308"] = true }

-- The path that a redirect leads to, or nil if it leaves this server. The kubelet counts that as success.
local function redirect_path(probe, path, location)
  if type(location) ~= "string" or location:find("[^!-~]") then return nil end
  location = location:gsub("#.*", "")
  if location:sub(1, 2) == "//" then location = probe.scheme .. ":" .. location end
  local origin, rest = location:match("^(%a[%w+.-]*:/*[^/?]*)(.*)$")
  if origin then
    if origin ~= probe.scheme .. "://" .. probe.authority then return nil end
    return rest:sub(1, 1) == "/" and rest or "/" .. rest
  end
  if location:sub(1, 1) == "/" then return location end
  local current = path:match("^[^?]*")
  return (location:sub(1, 1) == "?" and current or current:match("^.*/")) .. location
end

local function status_of(handle, probe)
  -- Applications know the kubelet by its user agent.
  local agent = (handle:headers():get("user-agent") or ""):match("^kube%-%l+/[%d.]+%+?$")
  local headers = { [":method"] = "GET", [":authority"] = probe.authority, accept = "*/*" }
  headers["user-agent"] = agent or "kube-probe"
  for name, values in pairs(probe.headers or {}) do
    headers[name] = values[1] ~= "" and values or nil
  end
  local path = probe.path
  for _ = 1, MOST_REQUESTS do
    headers[":path"] = path
    -- No timeout: the kubelet hangs up when its own runs out, which cancels the call.
    local answer = handle:httpCall(probe.cluster, headers, nil, { timeout_ms = 0, send_xff = false })
    path = REDIRECTS[answer[":status"]] and redirect_path(probe, path, answer.location)
    if not path then
      local status = tonumber(answer[":status"])
      return status >= 200 and status < 400 and "200" or answer[":status"]
    end
  end
  return "508"
end

function envoy_on_request(handle)
  local probe = handle:metadata():get("probe")
  if probe then handle:respond({ [":status"] = status_of(handle, probe) }, nil) end
end
