import assert from 'node:assert/strict'
import { once } from 'node:events'
import { after, test } from 'node:test'
import { Sandbox as Interpreter } from '@e2b/code-interpreter'
import { Sandbox } from 'e2b'
import { WebSocket } from 'undici'

const sandbox = await Sandbox.create({ metadata: { 'made by': 'js & co' } })
after(() => sandbox.kill())

test('commands', async () => {
  const cat = await sandbox.commands.run('cat; echo $A', { background: true, stdin: true, envs: { A: '안녕' } })
  await sandbox.commands.sendStdin(cat.pid, 'fed ')
  await sandbox.commands.closeStdin(cat.pid)
  assert.equal((await cat.wait()).stdout, 'fed 안녕\n')
  await assert.rejects(sandbox.commands.run('exit 3'), { exitCode: 3 })
  await assert.rejects(sandbox.commands.run('sleep 600', { timeoutMs: 500 }), { name: 'TimeoutError' })
  await assert.rejects(sandbox.commands.run('id', { user: 'root' }), /the user `root`/)
})

test('a terminal', async () => {
  let seen = ''
  const terminal = await sandbox.pty.create({ cols: 97, rows: 31, onData: (data) => (seen += Buffer.from(data)) })
  await sandbox.pty.sendInput(terminal.pid, Buffer.from('stty size; exit\n'))
  await terminal.wait()
  assert.match(seen, /31 97/)
})

test('files, watches and signed URLs', async () => {
  const { promise: first, resolve } = Promise.withResolvers()
  const watch = await sandbox.files.watchDir('/tmp', resolve)
  await sandbox.files.write([{ path: '/tmp/보고서 "1"', data: 'one' }, { path: 'a/b', data: new Blob(['two']) }])
  assert.equal((await first).name, '보고서 "1"')
  await watch.stop()
  assert.deepEqual((await sandbox.files.list('a')).map((entry) => [entry.path, entry.size]), [['/home/user/a/b', 3]])
  assert.equal(await (await fetch(await sandbox.downloadUrl('a/b'))).text(), 'two')
  const refused = ['/usr/a', 'b'].map((path) => ({ path, data: 'x'.repeat(4 << 20) }))
  await assert.rejects(sandbox.files.write(refused), /Read-only/)
})

test('listing, pausing and resuming', async () => {
  await sandbox.files.write('kept', 'yes')
  assert.equal(await sandbox.pause(), true)
  const listed = await Sandbox.list({ query: { metadata: { 'made by': 'js & co' } } }).nextItems()
  assert.deepEqual(listed.map((info) => [info.sandboxId, info.state]), [[sandbox.sandboxId, 'paused']])
  assert.equal(await (await Sandbox.connect(sandbox.sandboxId)).files.read('kept'), 'yes')
})

test('the code interpreter, and a WebSocket that a cell serves', async (context) => {
  const interpreter = await Interpreter.create()
  context.after(() => interpreter.kill())
  await interpreter.runCode('x = 41')
  assert.equal((await interpreter.runCode('x + 1')).text, '42')
  const bash = await interpreter.createCodeContext({ language: 'bash', cwd: '/tmp' })
  assert.equal((await interpreter.runCode('pwd', { context: bash })).logs.stdout.join(''), '/tmp\n')
  assert.equal((await interpreter.runCode('y')).error.name, 'NameError')
  const drawn = await interpreter.runCode('from PIL import Image; Image.new("RGB", (2, 2))')
  assert.match(drawn.results[0].png, /^iVBOR/)

  await interpreter.runCode(`
from tornado import web, websocket
class Shout(websocket.WebSocketHandler):
    def on_message(self, text): self.write_message(text.upper())
web.Application([("/", Shout)]).listen(8000, "127.0.0.1")`)
  const headers = {
    'E2b-Sandbox-Id': interpreter.sandboxId,
    'E2b-Sandbox-Port': '8000',
    'E2B-Traffic-Access-Token': interpreter.trafficAccessToken,
  }
  const socket = new WebSocket(process.env.E2B_SANDBOX_URL.replace('http', 'ws'), { headers })
  await once(socket, 'open')
  socket.send('hello')
  assert.equal((await once(socket, 'message'))[0].data, 'HELLO')
  socket.close()
})
