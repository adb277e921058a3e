// Prints when n8n's own Schedule Trigger fires, for each case on standard input, on a simulated clock.
const load = require('module').createRequire(process.cwd() + '/');
const { Workflow } = load('n8n-workflow');
const { CronTime } = load('cron');
const { ScheduleTrigger } = load('n8n-nodes-base/dist/nodes/Schedule/ScheduleTrigger.node');

async function firings({ node, zone, from, count }) {
	const type = new ScheduleTrigger();
	const nodeTypes = { getByNameAndVersion: () => type };
	// This fills in the defaults that a saved workflow leaves out.
	const filled = new Workflow({ id: 'w', nodes: [node], connections: {}, nodeTypes }).getNode(node.name);
	const [crons, fired, staticData] = [[], [], {}];
	let now = from * 1000;
	Date.now = () => now;
	await type.trigger.call({
		getNode: () => filled,
		getNodeParameter: (name) => filled.parameters[name],
		getTimezone: () => zone,
		getWorkflowStaticData: () => staticData,
		getWorkflow: () => ({ id: 'w' }),
		getMode: () => 'trigger',
		emit: () => fired.push(now / 1000),
		helpers: { returnJsonArray: (items) => items, registerCron: (cron, tick) => crons.push([cron, tick]) },
	});
	const [[{ expression }, tick]] = crons;
	const time = new CronTime(expression, zone);
	for (let turn = 0; fired.length < count && turn < 600; turn++) {
		now = time.getNextDateFrom(new Date(now), zone).toMillis();
		tick();
	}
	return fired;
}

(async () => {
	const results = [];
	for (const each of JSON.parse(require('fs').readFileSync(0))) results.push(await firings(each));
	console.log(JSON.stringify(results));
})();
