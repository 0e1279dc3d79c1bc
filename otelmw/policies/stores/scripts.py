"""The Lua that runs in Redis. Each script is atomic and reads the server's clock.

Scripts are sent whole with EVAL, so a restarted or promoted server needs no preparation.
"""

_CLOCK = """
local clock = redis.call('TIME')
local now = clock[1] * 1e6 + clock[2]
"""

# KEYS: the log. ARGV: the call's id, then calls and seconds for each window.
# Returns the microseconds until the call would fit, or 0 if it was counted.
TAKE = f"""{_CLOCK}
local wait, longest = 0, 0
for i = 2, #ARGV, 2 do
  local rank, window = '-' .. ARGV[i], ARGV[i + 1] * 1e6
  local oldest = redis.call('ZRANGE', KEYS[1], rank, rank, 'WITHSCORES')[2]
  if oldest then wait = math.max(wait, oldest + window - now) end
  longest = math.max(longest, window)
end
if wait > 0 then return wait end
redis.call('ZADD', KEYS[1], now, ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now - longest)
redis.call('EXPIRE', KEYS[1], longest / 1e6)
return 0
"""

PERIOD_END = """
local function period_end(period, second)
  if period == 'hour' then return second - second % 3600 + 3600 end
  local day = math.floor(second / 86400)
  if period == 'day' then return (day + 1) * 86400 end
  -- Days since 1 March 1968. Years that start in March end with their leap day.
  local since = day + 671
  local in_year = math.floor((4 * since + 3) % 1461 / 4)
  local month = math.floor((5 * in_year + 2) / 153)
  local ends = math.floor((153 * (month + 1) + 2) / 5)
  if month == 11 then ends = since % 1461 >= 1095 and 366 or 365 end
  return (day + ends - in_year) * 86400
end
"""

# KEYS: spent, held, holds, open. A hold is named "<amount>:<id>", and its score is when it expires.
# The padding for a worst case is a second hold, whose name ends in "+".
_HOLDS = """
local function free(hold)
  if redis.call('ZREM', KEYS[3], hold) == 0 then return end
  if redis.call('EXISTS', KEYS[3]) == 0 then redis.call('DEL', KEYS[2])
  elseif redis.call('EXISTS', KEYS[2]) == 1 then
    redis.call('DECRBY', KEYS[2], string.match(hold, '%d+'))
  end
end
local function keep(hold, life)
  if not redis.call('ZSCORE', KEYS[3], hold) then
    redis.call('INCRBY', KEYS[2], string.match(hold, '%d+'))
  end
  redis.call('ZADD', KEYS[3], now + life * 1000, hold)
  local last = math.ceil(redis.call('ZRANGE', KEYS[3], -1, -1, 'WITHSCORES')[2] / 1000)
  redis.call('PEXPIREAT', KEYS[2], last)
  redis.call('PEXPIREAT', KEYS[3], last)
end
"""

# ARGV: period, hold, its life in milliseconds, amount, cap, 1 to hold even what does not fit, and
# the padding's hold or "". Returns nothing if it fits, or else spent, held, the seconds left of the
# period and the padding in what is held.
RESERVE = f"""{_CLOCK}{PERIOD_END}{_HOLDS}
for _, hold in ipairs(redis.call('ZRANGEBYSCORE', KEYS[3], 0, now)) do free(hold) end
local spent, held = redis.call('GET', KEYS[1]) or '0', redis.call('GET', KEYS[2]) or '0'
local first = ARGV[7] ~= '' and redis.call('GET', KEYS[4])
local pads = first and redis.call('ZSCORE', KEYS[3], first)
local needed = ARGV[4] + (pads and string.match(ARGV[7], '%d+') or 0)
local fits = spent + held + needed <= tonumber(ARGV[5])
if (ARGV[4] ~= '0' or ARGV[7] ~= '') and (fits or ARGV[6] == '1') then
  keep(ARGV[2], ARGV[3])
  if pads then keep(ARGV[7], ARGV[3])
  elseif ARGV[7] ~= '' then redis.call('SET', KEYS[4], ARGV[2], 'EX', 86400) end
end
if fits then return end
local padding = 0
for _, hold in ipairs(redis.call('ZRANGE', KEYS[3], 0, -1)) do
  padding = padding + (string.match(hold, '^(%d+):.*%+$') or 0)
end
return {{spent, held, period_end(ARGV[1], tonumber(clock[1])) - clock[1], padding}}
"""

# ARGV: hold, its life in milliseconds, its padding. A hold that the server has lost is made again.
RENEW = f"""{_CLOCK}{_HOLDS}
keep(ARGV[1], ARGV[2])
if redis.call('ZSCORE', KEYS[3], ARGV[3]) then keep(ARGV[3], ARGV[2]) end
"""

# KEYS[5]: the receipt, which makes a repeat harmless. ARGV: period, hold, cost, the hold's padding.
# The total stops short of overflowing 64 bits.
SETTLE = f"""{_CLOCK}{PERIOD_END}{_HOLDS}
if ARGV[3] ~= '0' and redis.call('SET', KEYS[5], 1, 'NX', 'EX', 900) then
  local spent = tonumber(redis.call('GET', KEYS[1]) or 0)
  if spent < 4e18 then redis.call('INCRBY', KEYS[1], ARGV[3]) end
  redis.call('EXPIREAT', KEYS[1], period_end(ARGV[1], tonumber(clock[1])))
end
free(ARGV[2])
if ARGV[4] ~= '' then
  free(ARGV[4])
  if redis.call('GET', KEYS[4]) == ARGV[2] then redis.call('DEL', KEYS[4]) end
end
"""
