-- Loads Server.cs under wrk, checks every answer, and prints "checked RIGHT WRONG".
local threads = {}
right, wrong = 0, 0

function setup(thread) table.insert(threads, thread) end

function request() return wrk.format("GET", "/item/" .. math.random(20000)) end

function response(status, _, body)
  local key = tonumber(body:match('^{"key":(%d+),')) or 0
  local parts = {}
  for part = key, key + key % 50 - 1 do table.insert(parts, '"p' .. part .. '"') end
  if status == 200 and body == '{"key":' .. key .. ',"parts":[' .. table.concat(parts, ",") .. "]}" then
    right = right + 1
  else
    wrong = wrong + 1
  end
end

function done(summary)
  local good, bad = 0, summary.errors.connect + summary.errors.read + summary.errors.write
  for _, thread in ipairs(threads) do good, bad = good + thread:get("right"), bad + thread:get("wrong") end
  print("checked " .. good .. " " .. bad)
end
