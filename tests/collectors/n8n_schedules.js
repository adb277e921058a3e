// Prints when n8n's own Schedule Trigger fires, for each case on standard input, on a simulated clock.
// A case's `scheduler` is `memory`, or a mode of the durable scheduler: `legacy` or `new`.
const load = require('module').createRequire(process.cwd() + '/');
const { Workflow } = load('n8n-workflow');
const { CronTime } = load('cron');
const { ScheduleTrigger } = load('n8n-nodes-base/dist/nodes/Schedule/ScheduleTrigger.node');

let now;
globalThis.Date = class extends Date {
	constructor(...given) {
		super(...(given.length ? given : [now]));
	}
	static now = () => now;
};

// n8n 1.x picks an empty field at random. This number gives the last second, minute, hour and day.
crypto.getRandomValues = (numbers) => numbers.fill(31 * 120 - 1);

function inMemory([{ expression }, tick], { zone, count }, fired) {
	const time = new CronTime(expression, zone);
	for (let turn = 0; fired.length < count && turn < 600; turn++) {
		now = time.getNextDateFrom(new Date(now), zone).toMillis();
		tick();
	}
}

async function durably([cron], { zone, count, scheduler }, fired, node) {
	const { ScheduleTriggerJobRegistrar } = load('../dist/scheduling/schedule-trigger-node/schedule-trigger-job-registrar');
	const config = { scheduler: { enabled: true, triggerNodeMode: scheduler }, generic: { timezone: zone } };
	const logger = { scoped: () => logger, debug() {}, warn() {} };
	const registrar = new ScheduleTriggerJobRegistrar(logger, config, { useWorkflowPublicationService: true });
	registrar.provisionCollected = (_, __, [{ schedule, firstRunAt }]) => {
		for (let at = firstRunAt; fired.push(at / 1000) < count; ) {
			at = load('@n8n/scheduler').computeNextRunAt(schedule, at);
		}
	};
	const session = registrar.createSession();
	session.createCollector({ id: 'w', settings: { timezone: zone } }, node).registerCron(cron);
	await session.commit('w', node.id);
}

async function firings(each) {
	const type = new ScheduleTrigger();
	const nodeTypes = { getByNameAndVersion: () => type };
	// This fills in the defaults that a saved workflow leaves out.
	const filled = new Workflow({ id: 'w', nodes: [each.node], connections: {}, nodeTypes }).getNode(each.node.name);
	const [crons, fired, staticData] = [[], [], {}];
	now = each.from * 1000;
	await type.trigger.call({
		getNode: () => filled,
		getNodeParameter: (name) => filled.parameters[name],
		getTimezone: () => each.zone,
		getWorkflowStaticData: () => staticData,
		getWorkflow: () => ({ id: 'w' }),
		getMode: () => 'trigger',
		emit: () => fired.push(now / 1000),
		helpers: { returnJsonArray: (items) => items, registerCron: (cron, tick) => crons.push([cron, tick]) },
	});
	await (each.scheduler === 'memory' ? inMemory : durably)(crons[0], each, fired, filled);
	return fired;
}

(async () => {
	const results = [];
	for (const each of JSON.parse(require('fs').readFileSync(0))) results.push(await firings(each));
	process.stdout.write(JSON.stringify(results), () => process.exit());
})();
