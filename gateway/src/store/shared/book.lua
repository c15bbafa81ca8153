-- Everything that Warden asks of Redis. Records are opaque here: no rule about them is written in Lua.
-- ARGV is the request in JSON, and then fields, each with a value if it is to be written ('' removes it).
-- The reply is the answer in JSON, and then fields, each with its value.
local seal, records, log, turn, heir = unpack(KEYS)
local ask, answer, found = cjson.decode(ARGV[1]), {}, { '' }

local function reply(outcome)
  answer.outcome = outcome
  found[1] = cjson.encode(answer)
  return found
end

local function give(field, value)
  found[#found + 1] = field
  found[#found + 1] = value or ''
end

local function give_all(pairs)
  for at = 1, #pairs, 2 do give(pairs[at], pairs[at + 1]) end
end

-- Names this primary's stream of writes, if a replica follows it.
local function history()
  local info = redis.call('INFO', 'replication')
  return info:find('state=online') and info:match('master_replid:(%x+)') or ''
end

-- What has changed since the cursor, or everything if the log no longer has that.
local function read()
  local entries = ask.cursor ~= '' and redis.call('XRANGE', log, ask.cursor, '+') or {}
  if entries[1] and entries[1][1] == ask.cursor then
    local given = {}
    for at = 2, #entries do
      for _, field in ipairs(cjson.decode(entries[at][2][2])) do
        if not given[field] then give(field, redis.call('HGET', records, field)) end
        given[field] = true
      end
    end
    answer.cursor = entries[#entries][1]
  else
    local last = redis.call('XREVRANGE', log, '+', '-', 'COUNT', 1)[1]
    give_all(redis.call('HGETALL', records))
    answer.cursor, answer.is_whole = last and last[1] or '', true
  end
end

-- A seal lists the latest writers. Of the others it keeps only the highest count.
local function forget_a_writer()
  local all, oldest = redis.call('HGETALL', seal), nil
  for at = 1, #all, 2 do
    if all[at]:find('^by ') and (not oldest or tonumber(all[at + 1]) < tonumber(all[oldest + 1])) then oldest = at end
  end
  redis.call('HSET', seal, 'forgotten', all[oldest + 1])
  redis.call('HDEL', seal, all[oldest])
end

local function write()
  local fields = {}
  answer.writes, answer.history = redis.call('HINCRBY', seal, 'writes', 1), history()
  local is_new = redis.call('HSET', seal, 'by ' .. ask.writer, answer.writes) == 1
  if is_new and redis.call('HLEN', seal) > 1024 then forget_a_writer() end
  for at = 2, #ARGV, 2 do
    fields[#fields + 1] = ARGV[at]
    if ARGV[at + 1] == '' then
      redis.call('HDEL', records, ARGV[at])
    else
      redis.call('HSET', records, ARGV[at], ARGV[at + 1])
    end
  end
  if ask.ends then
    redis.call('UNLINK', records, log)
  elseif ask.is_logged then
    answer.cursor = redis.call('XADD', log, 'MAXLEN', '~', 512, '*', 'fields', cjson.encode(fields))
  end
  if ask.life > 0 then
    redis.call('EXPIRE', records, ask.life)
    redis.call('EXPIRE', log, ask.life)
  end
  if ask.news ~= '' then redis.pcall('PUBLISH', 'warden:news', ask.news) end
end

-- Whoever finds the turn taken is next, so that a busy replica cannot keep it from the others.
local function take_turn()
  local next = redis.call('GET', heir)
  if next and next ~= ask.turn then return end
  answer.has_turn = redis.call('SET', turn, ask.turn, 'NX', 'PX', ask.lease) and true
  if answer.has_turn then redis.call('DEL', heir) else redis.call('SET', heir, ask.turn, 'PX', 100) end
end

if ask.op == 'reseal' then redis.call('DEL', seal) end
local id, witnessed, forgotten = unpack(redis.call('HMGET', seal, 'id', 'by ' .. ask.witness, 'forgotten'))
if ask.op == 'seal' or ask.op == 'reseal' then
  if not id then redis.call('HSET', seal, 'id', ask.seal) end
  answer.seal = id or ask.seal
  return reply('done')
end
local is_another = id and id ~= ask.seal
local is_behind = not id or tonumber(witnessed or forgotten or 0) < ask.least
-- A replica may lack what its primary has.
if (is_another or is_behind or ask.op == 'inspect') and not redis.call('INFO', 'replication'):find('role:master') then
  return reply('follower')
end
if is_another then return reply('lost') end
if is_behind then
  -- An acknowledged write is gone. With the seal broken, every other replica learns of it too.
  redis.pcall('HSET', seal, 'id', 'broken')
  return reply('lost')
end

if ask.op == 'inspect' then
  local info = redis.call('INFO', 'memory')
  return reply((info:find('\nmaxmemory:0\r') or info:find('maxmemory_policy:noeviction')) and 'done' or 'evicting')
elseif ask.op == 'confirm' then
  -- WAIT covers only what came before its own connection's last write.
  redis.call('HINCRBY', seal, 'confirmations', 1)
  answer.history = history()
  return reply('done')
elseif ask.op == 'fetch' then
  for at = 2, #ARGV do give(ARGV[at], redis.call('HGET', records, ARGV[at])) end
  return reply('done')
elseif ask.op == 'scan' then
  local page = redis.call('HSCAN', records, ask.cursor, 'MATCH', ARGV[2], 'COUNT', 10000)
  answer.cursor = page[1]
  give_all(page[2])
  return reply('done')
end

if ask.birth ~= '' then
  local birth = redis.call('HGET', records, 'birth')
  if not birth and ask.op == 'found' then
    redis.call('HSET', records, 'birth', ask.birth)
    write()
    return reply('done')
  elseif birth ~= ask.birth then
    answer.birth = birth or ''
    return reply('gone')
  end
end
if (ask.op == 'keep' or ask.op == 'yield') and redis.call('GET', turn) ~= ask.turn then return reply('late') end
if ask.op == 'keep' then
  redis.call('PEXPIRE', turn, ask.lease)
  return reply('done')
end
if ask.is_logged then read() end
if #ARGV > 1 then write() end
if ask.op == 'take' then take_turn() elseif ask.op == 'yield' then redis.call('DEL', turn) end
return reply('done')
