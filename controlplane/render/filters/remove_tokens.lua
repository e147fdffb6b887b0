-- Takes verified tokens out of a request, and leaves the rest of the query as it was sent.
-- `providers` is put before this script: each has a `name`, `headers` with their prefixes, and `parameters`.

local function decoded(text)
  return (text:gsub("%%(%x%x)", function(hex) return string.char(tonumber(hex, 16)) end))
end

local function without(path, parameters)
  local bare, query = path:match("^([^?]*)%?(.*)$")
  if not query then return path end
  local kept = {}
  for pair in (query .. "&"):gmatch("([^&]*)&") do
    if not parameters[decoded(pair:match("^[^=]*"))] then kept[#kept + 1] = pair end
  end
  return #kept > 0 and bare .. "?" .. table.concat(kept, "&") or bare
end

function envoy_on_request(request)
  local verified = request:streamInfo():dynamicMetadata():get("envoy.filters.http.jwt_authn") or {}
  local headers = request:headers()
  for _, provider in ipairs(providers) do
    if verified[provider.name] then
      for _, header in ipairs(provider.headers) do
        if (headers:get(header.name) or ""):find(header.prefix, 1, true) then headers:remove(header.name) end
      end
      headers:replace(":path", without(headers:get(":path"), provider.parameters))
    end
  end
end
