// Runs each workflow on standard input in n8n's own engine, against a provider that gives the case's answer,
// and prints what n8n would store.
const [dns, fs, http, http2, net, tls] = ['dns', 'fs', 'http', 'http2', 'net', 'tls'].map(require);
const load = require('module').createRequire(process.cwd() + '/');

let answer, requests;
function provider(request, response) {
	if (++requests > 200) throw new Error(`A client does not give up on ${request.url}`);
	const signsIn = /\/token$/.test(request.url);
	const given = signsIn ? { status: 200, body: { access_token: 't', expires_in: 3600 } } : answer;
	request.resume().on('end', () => {
		response.writeHead(given.status, { 'content-type': 'application/json', ...given.headers });
		response.end(JSON.stringify(given.body) + '\n');
	});
}

// Several clients have a fixed address. Whatever they ask for, every socket goes to the stand-in.
function keepOnLoopback(port, http2Port) {
	const connect = net.Socket.prototype.connect;
	net.Socket.prototype.connect = function (...given) {
		return connect.call(this, this.speaksHttp2 ? http2Port : port, '127.0.0.1', ...given.flat().filter((it) => typeof it === 'function'));
	};
	tls.connect = (...given) => {
		const speaksHttp2 = given.some((it) => String(it?.ALPNProtocols) === 'h2');
		const socket = Object.assign(new net.Socket(), { encrypted: true, authorized: true, speaksHttp2 }).connect();
		for (const it of given) if (typeof it === 'function') socket.once('secureConnect', it);
		return socket.once('connect', () => socket.emit('secureConnect'));
	};
	dns.lookup = (_, options, done) => (done ?? options)(null, '127.0.0.1', 4);
	dns.promises.lookup = async () => [{ address: '127.0.0.1', family: 4 }];
}

// The clients pause for minutes in all between their tries.
const later = setTimeout;
globalThis.setTimeout = Object.assign(
	(task, ms, ...rest) => later(task, /p-retry|\bsleep\b|retry\/lib|[rR]etries/.test(caller()) ? 0 : ms, ...rest),
	later,
);
const caller = () => new Error().stack.split('\n').slice(3, 6).join();

function nodeTypes() {
	const known = {};
	const loaded = (type) => {
		const [, pack, name] = type.match(/(.*)\.(\w+)/);
		const { className, sourcePath } = load(`./${pack}/dist/known/nodes.json`)[name];
		return (known[type] ??= new (load(`./${pack}/${sourcePath}`)[className])());
	};
	const { getVersionedNodeType } = load('n8n-workflow').NodeHelpers;
	return { getByNameAndVersion: (type, version) => getVersionedNodeType(loaded(type), version) };
}

async function stored({ workflow, credential }, types) {
	const { WorkflowExecute, ExecutionLifecycleHooks } = load('n8n-core');
	const flow = new (load('n8n-workflow').Workflow)({ ...structuredClone(workflow), nodeTypes: types });
	const credentialsHelper = {
		getDecrypted: async () => credential,
		getParentTypes: () => [],
		preAuthentication: async () => undefined,
		authenticate: async (_, __, request) => request,
		isCredentialUsableByNode: () => true,
	};
	const given = {
		credentialsHelper,
		hooks: new ExecutionLifecycleHooks('trigger', '1', workflow),
		currentNodeExecutionIndex: 0,
		executionId: '1',
		logAiEvent() {},
		...Object.fromEntries(['webhook', 'form'].map((kind) => [`${kind}WaitingBaseUrl`, 'http://localhost'])),
	};
	const [engine, startNode] = [new WorkflowExecute(given, 'trigger'), flow.getNode('Start')];
	const run = await (engine.run.length > 1 ? engine.run(flow, startNode) : engine.run({ workflow: flow, startNode }));
	const withoutStacks = (key, value) => (key === 'stack' ? undefined : value);
	return { status: run.status, data: load('flatted').stringify({ resultData: run.data.resultData }, withoutStacks) };
}

const portOf = (server) => new Promise((done) => server.listen(0, '127.0.0.1', () => done(server.address().port)));

(async () => {
	keepOnLoopback(await portOf(http.createServer(provider)), await portOf(http2.createServer(provider)));
	load('reflect-metadata');
	const [types, results] = [nodeTypes(), []];
	for (const each of JSON.parse(fs.readFileSync(0))) {
		[answer, requests] = [each.answer, 0];
		results.push(await stored(each, types));
	}
	fs.writeFileSync(process.argv[2], JSON.stringify(results));
	process.exit();
})();
