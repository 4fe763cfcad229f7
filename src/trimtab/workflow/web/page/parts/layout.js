// Places a graph's boxes in columns from left to right, with few crossings.

export const BOX = { width: 188, height: 56 };
const GAP = { across: 52, down: 18 };
// An edge that passes through a column takes a lane of its own there.
const LANE = 4;
const SWEEPS = 4;

/** Each task's needs, without those implied by another need. Needs come before their tasks. */
function directNeeds(tasks) {
  const ancestors = new Map();
  return new Map(
    tasks.map(({ name, needs }) => {
      const inherited = new Set(needs.flatMap((need) => [...(ancestors.get(need) ?? [])]));
      ancestors.set(name, new Set([...inherited, ...needs]));
      return [name, needs.filter((need) => !inherited.has(need))];
    }),
  );
}

function intoColumns(tasks) {
  const [columns, nodes, edges, needsOf] = [[], new Map(), [], directNeeds(tasks)];
  const add = (column, height, before) => {
    const node = { column, height, before, after: [], y: 0 };
    for (const earlier of before) earlier.after.push(node);
    (columns[column] ??= []).push(node);
    return node;
  };
  let firstFinal;
  for (const task of tasks.toSorted((a, b) => a.final - b.final)) {
    if (task.final) firstFinal ??= columns.length;
    const needs = needsOf.get(task.name).filter((need) => nodes.has(need));
    const column = Math.max(task.final ? firstFinal : 0, ...needs.map((need) => nodes.get(need).column + 1));
    const routes = needs.map((need) => {
      const route = [nodes.get(need)];
      while (route.at(-1).column < column - 1) {
        // Edges from one task share their lanes.
        const last = route.at(-1);
        route.push((last.lane ??= add(last.column + 1, LANE, [last])));
      }
      return route;
    });
    nodes.set(
      task.name,
      add(
        column,
        BOX.height,
        routes.map((route) => route.at(-1)),
      ),
    );
    edges.push(
      ...routes.map((route, index) => ({
        from: needs[index],
        to: task.name,
        route: [...route, nodes.get(task.name)],
      })),
    );
  }
  return { columns, nodes, edges };
}

/** Puts each node level with its neighbours on one side. Nodes that would overlap share the shift. */
function settle(column, side, previous = []) {
  for (const node of column) {
    // A task under "finally" may have no edge at all, and follows the column before.
    const guides = node.before.length + node.after.length ? node[side] : previous;
    node.wish = guides.length ? guides.reduce((sum, other) => sum + other.y, 0) / guides.length : node.y;
  }
  column.sort((a, b) => a.wish - b.wish);
  const blocks = [];
  let offset = 0;
  for (const node of column) {
    node.offset = offset + node.height / 2;
    offset += node.height + GAP.down;
    let block = { sum: node.wish - node.offset, nodes: [node] };
    while (
      blocks.length &&
      blocks.at(-1).sum / blocks.at(-1).nodes.length >= block.sum / block.nodes.length
    ) {
      const above = blocks.pop();
      block = { sum: above.sum + block.sum, nodes: [...above.nodes, ...block.nodes] };
    }
    blocks.push(block);
  }
  for (const { sum, nodes } of blocks) for (const node of nodes) node.y = sum / nodes.length + node.offset;
}

export function layOut(tasks) {
  const { columns, nodes, edges } = intoColumns(tasks);
  for (let sweep = 0; sweep <= SWEEPS; sweep++) {
    const [order, side] = sweep % 2 ? [columns.toReversed(), "after"] : [columns, "before"];
    for (const column of order) settle(column, side, columns[column[0].column - 1]);
  }
  const all = columns.flat();
  const top = all.reduce((least, node) => Math.min(least, node.y - node.height / 2), Infinity);
  for (const node of all)
    Object.assign(node, { x: node.column * (BOX.width + GAP.across), y: Math.round(node.y - top) });
  const step = (from, to) => {
    const middle = to.x - GAP.across / 2;
    return `H${from.x + BOX.width}C${middle} ${from.y} ${middle} ${to.y} ${to.x} ${to.y}`;
  };
  return {
    width: columns.length * (BOX.width + GAP.across) - GAP.across,
    height: all.reduce((most, node) => Math.max(most, node.y + node.height / 2), 0),
    places: new Map([...nodes].map(([name, node]) => [name, { x: node.x, y: node.y - BOX.height / 2 }])),
    edges: edges.map(({ from, to, route }) => {
      const steps = route.slice(1).map((node, index) => step(route[index], node));
      return {
        from,
        to,
        path: `M${route[0].x + BOX.width} ${route[0].y}${steps.join("")}m-6-3.5 5 3.5-5 3.5`,
      };
    }),
  };
}
