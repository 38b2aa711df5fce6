-- The runs of an index from a score downwards, each with its score and the fields asked for.
local index, from, down_to, size = arg(), arg(), arg(), arg()
local fields = {}
for field in arg do fields[#fields + 1] = field end

local rows = {}
local members = redis.call('ZREVRANGEBYSCORE', index, from, down_to, 'WITHSCORES', 'LIMIT', 0, size)
for i = 1, #members, 2 do
  local read = redis.pcall('HMGET', RUN .. members[i], unpack(fields))
  rows[#rows + 1] = {members[i], members[i + 1], read.err and {} or read}
end
return reply('ok', rows)
