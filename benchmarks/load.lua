-- Posts its first argument, with any # in it made unique, checks every response for its second, and
-- prints: good responses, bad ones, the run's length, and p50 and p99, all times in microseconds.
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"

local threads = {}
good, bad = 0, 0

function setup(thread) table.insert(threads, thread) end

function init(args)
  wrk.body, expected = args[1], args[2]
  local run, count = args[3], 0
  if wrk.body:find("#", 1, true) then
    request = function()
      count = count + 1
      return wrk.format(nil, nil, nil, (wrk.body:gsub("#", run .. count)))
    end
  end
end

function response(status, headers, body)
  if status == 200 and body:find(expected, 1, true) then good = good + 1
  else bad = bad + 1 end
end

function done(summary, latency)
  local e = summary.errors
  local failed = threads[1]:get("bad") + e.connect + e.read + e.write + e.timeout
  print(threads[1]:get("good"), failed, summary.duration,
    latency:percentile(50), latency:percentile(99))
end
