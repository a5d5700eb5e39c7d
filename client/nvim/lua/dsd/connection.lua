-- msgpack-RPC to a daemon over a libuv pipe. Neovim's own RPC channels are not used: their requests block the editor,
-- and their peer may run any code in it. A connection is made when it is first needed, and again after it was lost.
-- Callbacks run later, on the main loop.
local paths = require('dsd.paths')
local uv = vim.uv or vim.loop

local M = {}

local PROTOCOL, CLIENT = 1, 'nvim'
local REQUEST, RESPONSE, NOTIFICATION = 0, 1, 2
local UNWRITTEN_MAX_BYTES = 64 * 2 ^ 20
local REST_MS = 10
local CLOSED = { code = 'unavailable', message = 'the daemon closed the connection' }
local GARBLED = { code = 'internal', message = 'cannot understand the daemon' }

---@class dsd.Error
---@field code string
---@field message string

---@alias dsd.Callback fun(err?: dsd.Error, result?: table)

---@class dsd.Listener
---@field event? fun(event: table) each but the last
---@field done dsd.Callback exactly once; a cancelled job's result has only `finish`

---@class dsd.Connection
---@field target dsd.Target
---@field paths? dsd.Paths
---@field private pipe userdata
---@field private unpacker fun(bytes: string, at: integer): table?, integer
---@field private held? string[] what is to be sent once hello was answered
---@field private last_id integer
---@field private calls table<integer, dsd.Callback>
---@field private jobs table<integer, dsd.Job>
---@field private known_status? table
---@field private failure? dsd.Error why it ended
local Connection = {}
Connection.__index = Connection

---@class dsd.Job
---@field connection dsd.Connection
---@field id? integer
---@field listener dsd.Listener
local Job = {}
Job.__index = Job

---@type table<string, dsd.Connection>
local connections = {}
---@type table<dsd.Job, true>
local unfinished = {}

---@param value any
---@return any value with Lua's nil for msgpack's
local function plain(value)
  if type(value) == 'table' then
    for key, item in pairs(value) do
      value[key] = plain(item)
    end
  elseif value == vim.NIL then
    return nil
  end
  return value
end

---@param err? dsd.Error
---@param result? table
function Job:finish(err, result)
  if unfinished[self] then
    unfinished[self] = nil
    self.listener.done(err, result)
  end
end

--- Ends it here and now, whatever state the daemon is in.
function Job:cancel()
  if unfinished[self] and self.id then
    self.connection:notify('cancel', { job = self.id })
  end
  self:finish(nil, { finish = 'cancelled' })
end

---@param failure dsd.Error
function Connection:close(failure)
  if self.failure then
    return
  end
  self.failure = failure
  self.pipe:close()
  for _, callback in pairs(self.calls) do
    vim.schedule_wrap(callback)(failure)
  end
  for _, job in pairs(self.jobs) do
    vim.schedule_wrap(job.finish)(job, failure)
  end
  self.calls, self.jobs = {}, {}
end

---@param event table
function Connection:on_event(event)
  local job = self.jobs[event.job]
  if not job then
    return
  elseif event.type == 'done' or event.type == 'error' then
    self.jobs[event.job] = nil
    job:finish(event.type == 'error' and event or nil, event.result)
  elseif unfinished[job] and job.listener.event then
    job.listener.event(event)
  end
end

---@param message table
function Connection:on_message(message)
  local callback = message[1] == RESPONSE and self.calls[message[2]]
  if callback then
    self.calls[message[2]] = nil
    local code, text = (message[3] and message[3][2] or ''):match('^(.-): (.*)')
    callback(message[3] and { code = code or 'internal', message = text or 'an unknown error' }, message[4])
  elseif message[1] == NOTIFICATION and message[2] == 'event' then
    self:on_event(message[3][1])
  elseif message[1] == NOTIFICATION and message[2] == 'error' then
    self:close(message[3][1])
  end
end

--- Adds a message to a batch, in which one job's consecutive deltas become one.
---@param batch table[]
---@param message table
local function gather(batch, message)
  local function event_of(item)
    return item and item[1] == NOTIFICATION and item[2] == 'event' and item[3][1] or {}
  end
  local last, event = event_of(batch[#batch]), event_of(message)
  local kind = event.text and 'text' or 'reasoning'
  if event[kind] and last[kind] and last.job == event.job then
    last[kind] = last[kind] .. event[kind]
  else
    batch[#batch + 1] = message
  end
end

---@param bytes string
---@return table[] batch the messages that they complete
function Connection:decode(bytes)
  local batch, at = {}, 1
  while at <= #bytes do
    local message
    message, at = self.unpacker(bytes, at)
    if message ~= nil then
      gather(batch, plain(message))
    end
  end
  return batch
end

--- Reading rests after each batch, so that however fast the daemon is, the keys get their turn. All that happens goes
--- through one queue, so that the last messages come before the end.
function Connection:listen()
  if self.failure then
    return
  end
  self.pipe:read_start(function(_, bytes)
    local understood, batch = pcall(self.decode, self, bytes or '')
    if not bytes or not understood then
      self.pipe:read_stop()
      return vim.schedule_wrap(self.close)(self, bytes and GARBLED or CLOSED)
    end
    for _, message in ipairs(batch) do
      vim.schedule_wrap(self.on_message)(self, message)
    end
    if batch[1] then
      self.pipe:read_stop()
      vim.schedule_wrap(vim.defer_fn)(function()
        self:listen()
      end, REST_MS)
    end
  end)
end

---@param bytes string
function Connection:write(bytes)
  if self.held then
    table.insert(self.held, bytes)
  elseif not self.failure then
    self.pipe:write(bytes) -- if this fails, so does reading
  end
end

---@param method string
---@param params table
---@param callback dsd.Callback
---@return string
function Connection:encode_call(method, params, callback)
  self.last_id = self.last_id + 1
  local bytes = vim.mpack.encode({ REQUEST, self.last_id, method, { params } })
  self.calls[self.last_id] = callback
  return bytes
end

---@param err? dsd.Error
---@param hello? table
function Connection:on_hello(err, hello)
  if err then
    local source = err.code == 'unauthorized' and self.paths.token_file .. ': ' or ''
    self:close({ code = err.code, message = source .. err.message })
  elseif hello.protocol ~= PROTOCOL then
    local message = ('the daemon speaks protocol %s, not %d'):format(hello.protocol, PROTOCOL)
    self:close({ code = 'internal', message = message })
  else
    local held = table.concat(self.held)
    self.held = nil
    self:write(held)
  end
end

--- Under socket activation, the first connection ever is what has the daemon start, and write its token. So this says
--- hello on a connection of its own, and waits for any answer. Runs in a coroutine.
---@param socket string
local function wake(socket)
  local pipe = uv.new_pipe(false)
  if not paths.await(uv.pipe_connect, pipe, socket) then
    pipe:write(vim.mpack.encode({ REQUEST, 1, 'hello', { { client = CLIENT } } }))
    paths.await(uv.read_start, pipe)
  end
  pipe:close()
end

--- Runs in a coroutine, and raises a dsd.Error or a string.
function Connection:open()
  self.paths = paths.find(self.target)
  if not paths.exists(self.paths.token_file) then
    wake(self.paths.socket)
  end
  local failure = paths.await(uv.pipe_connect, self.pipe, self.paths.socket)
  if failure == 'ENOENT' or failure == 'ECONNREFUSED' then
    local start = 'dsctl start' .. (self.target.instance and ' --instance ' .. self.target.instance or '')
    error({ code = 'unavailable', message = ('no daemon; try `%s` (looked for %s)'):format(start, self.paths.socket) })
  elseif failure then
    error(('cannot connect to %s: %s'):format(self.paths.socket, failure), 0)
  end
  local params = { token = paths.read_token(self.paths), client = CLIENT }
  self.unpacker = vim.mpack.Unpacker()
  self:listen()
  self.pipe:write(self:encode_call('hello', params, function(...)
    self:on_hello(...)
  end))
end

---@param method string
---@param params table
function Connection:notify(method, params)
  self:write(vim.mpack.encode({ NOTIFICATION, method, { params } }))
end

---@param method string
---@param params table
---@param callback dsd.Callback
function Connection:call(method, params, callback)
  if self.failure then
    vim.schedule_wrap(callback)(self.failure)
  elseif self.pipe:get_write_queue_size() > UNWRITTEN_MAX_BYTES then
    vim.schedule_wrap(callback)({ code = 'busy', message = 'the daemon does not read its socket' })
  else
    self:write(self:encode_call(method, params, callback))
  end
end

--- The daemon's status. Once it is ready, that is not asked again.
---@param callback dsd.Callback
function Connection:status(callback)
  if self.known_status then
    return vim.schedule_wrap(callback)(nil, self.known_status)
  end
  self:call('status', {}, function(err, status)
    self.known_status = status and status.state == 'ready' and status or nil
    callback(err, status)
  end)
end

---@param params table
---@param listener dsd.Listener
---@return dsd.Job
function Connection:submit(params, listener)
  local job = setmetatable({ connection = self, listener = listener }, Job)
  self:call('submit', params, function(err, result)
    if err then
      job:finish(err)
    elseif unfinished[job] then
      job.id, self.jobs[result.job] = result.job, job
    else
      self:notify('cancel', { job = result.job })
    end
  end)
  unfinished[job] = true
  return job
end

---@param target dsd.Target
---@return dsd.Connection
local function connect(target)
  local self = { target = target, pipe = uv.new_pipe(false), held = {}, last_id = 0, calls = {}, jobs = {} }
  setmetatable(self, Connection)
  coroutine.wrap(function()
    local ok, failure = pcall(self.open, self)
    if not ok then
      failure = type(failure) == 'table' and failure or { code = 'internal', message = failure }
      vim.schedule_wrap(self.close)(self, failure)
    end
  end)()
  return self
end

--- The connection to a feature's daemon, which features with the same target share.
---@param feature dsd.Feature
---@return dsd.Connection
function M.of(feature)
  local target = require('dsd.config').target(feature)
  local key = table.concat({ target.instance or '', target.socket or '', target.token_file or '' }, '\0')
  if not connections[key] or connections[key].failure then
    connections[key] = connect(target)
  end
  return connections[key]
end

function M.cancel_all()
  for _, job in ipairs(vim.tbl_keys(unfinished)) do
    job:cancel()
  end
end

return M
