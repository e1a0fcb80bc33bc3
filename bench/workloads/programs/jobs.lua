#!lua name=jobs
-- Each function takes a key prefix and a count of keys, and answers with a number.

redis.register_function('load', function(_, args)
  for id = 0, args[2] - 1 do
    redis.call('COPY', 'template:' .. id % 256, args[1] .. ':' .. id)
  end
  return tonumber(args[2])
end)

redis.register_function('report', function(_, args)
  local sum = 0
  for id = 0, args[2] - 1 do
    sum = sum + redis.call('GETBIT', args[1] .. ':' .. id, 805)
  end
  return sum
end)

redis.register_function('stamp', function(_, args)
  for id = 0, args[2] - 1 do
    redis.call('SETRANGE', args[1] .. ':' .. id, 8, args[3])
  end
  return tonumber(args[2])
end)

-- A batch of reads with Zipf popularity.
redis.register_function('serve', function(_, args)
  local state, sum = tonumber(args[3]), 0
  for _ = 1, 48 do
    state = state * 48271 % 2147483647
    local id = math.floor(args[2] ^ (state / 2147483647)) - 1
    sum = sum + redis.call('GETBIT', args[1] .. ':' .. id, 805)
  end
  return sum
end)

-- The same reads as a report's, in an order that a third argument seeds.
redis.register_function('shuffle', function(_, args)
  local state, sum, moved = tonumber(args[3]), 0, {}
  for last = args[2] - 1, 0, -1 do
    state = state * 48271 % 2147483647
    local pick = state % (last + 1)
    sum = sum + redis.call('GETBIT', args[1] .. ':' .. (moved[pick] or pick), 805)
    moved[pick] = moved[last] or last
  end
  return sum
end)
