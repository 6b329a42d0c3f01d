-- A mix of PUT, GET and DELETE for wrk, which checks every answer and exits with status 1 after a wrong one.
--
--   wrk -s load.lua http://127.0.0.1:8080 [-- KEYS]
--
-- A value vouches for itself: it is "KEY COUNT NONCE;" written COUNT times.

local threads = {}

function setup(thread)
  table.insert(threads, thread)
  thread:set("seed", #threads)
end

function init(args)
  keys = tonumber(args[1]) or 10000
  intact, wrong = 0, 0
  math.randomseed(seed)
end

function request()
  local key = "key" .. math.random(keys)
  local path, choice = "/kv/" .. key, math.random(10)
  if choice <= 5 then return wrk.format("GET", path, {}) end
  if choice == 6 then return wrk.format("DELETE", path, {}) end
  -- One value in 200 is big enough for the large object heap.
  local count = math.random(200) == 1 and 8000 or math.random(200)
  return wrk.format("PUT", path, {}, string.rep(key .. " " .. count .. " " .. math.random(1000000) .. ";", count))
end

function response(status, _, body)
  if status == 200 then
    local unit, count = body:match("^(key%d+ (%d+) %d+;)")
    if unit and #body == #unit * count and body == unit:rep(count) then
      intact = intact + 1
    else
      wrong = wrong + 1
    end
  elseif status ~= 201 and status ~= 204 and status ~= 404 then
    wrong = wrong + 1
  end
end

function done(summary)
  local errors = summary.errors
  local all_intact, all_wrong = 0, errors.connect + errors.read + errors.write + errors.timeout
  for _, thread in ipairs(threads) do
    all_intact = all_intact + thread:get("intact")
    all_wrong = all_wrong + thread:get("wrong")
  end
  print(("Values read back intact: %d. Wrong or missing answers: %d."):format(all_intact, all_wrong))
  print("(What wrk counts as non-2xx includes each 404, for a key that is deleted or not yet stored.)")
  if all_wrong > 0 or all_intact == 0 then os.exit(1) end
end
