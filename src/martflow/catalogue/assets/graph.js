// Draws a part of a graph around one node, and grows it on request. A node is anything with `parents` and `children`.
"use strict";

const BOX_WIDTH = 176;
const AT_A_LEVEL = 7;
const SIDES = ["parents", "children"];

/**
 * `levels` says how far to go at first on each side. `look` gives a node's {href, above, name, classes, hint, verdict},
 * and `isDashed` whether the edges into it are.
 */
function drawGraph(frame, focus, { levels, look, isDashed = () => false }) {
  const shown = firstNodes(focus, levels); // Each with the side of the focus that it is on.
  let boxes = new Map();

  function draw() {
    // A box grows with its name, so it is measured before it is placed.
    boxes = new Map([...shown.keys()].reverse().map((node) => [node, box(node)]));
    frame.replaceChildren(...boxes.values());
    const { size, places, edges } = laidOut(new Map([...boxes].map(([node, each]) => [node, each.offsetHeight])));
    const lines = edges.map(({ to, points }) => svg("path", { d: curve(points), class: isDashed(to) && "dashed" }));
    // From left to right, which is then the keyboard's order too.
    const order = [...shown.keys()].sort(
      (a, b) => places.get(a).x - places.get(b).x || places.get(a).y - places.get(b).y,
    );
    for (const [node, { x, y, height }] of places) {
      Object.assign(boxes.get(node).style, { left: `${x - BOX_WIDTH / 2}px`, top: `${y - height / 2}px` });
    }
    const style = `width: ${size.width}px; height: ${size.height}px`;
    frame.replaceChildren(
      h(
        "div",
        { style },
        svg("svg", { ...size, "aria-hidden": "true" }, lines),
        order.map((node) => boxes.get(node)),
      ),
    );
  }

  function box(node) {
    const { href, above, name, classes, hint, verdict: [word, tone] = [] } = look(node);
    const breakable = (text) => text.split(/(?<=[_.])/).flatMap((part) => [part, h("wbr")]);
    return h(
      "div",
      { class: `node ${classes}`, style: `width: ${BOX_WIDTH}px` },
      expander(node, "parents", name),
      h(
        "a",
        { href, title: hint, "aria-current": node === focus && "true" },
        h("small", {}, breakable(above)),
        h("span", {}, breakable(name)),
        ["bad", "warning"].includes(tone) && h("em", {}, word),
      ),
      expander(node, "children", name),
    );
  }

  function expander(node, side, name) {
    // Only away from the focus: what else reads a parent is on that parent's own page.
    const hidden = node === focus || shown.get(node) === side ? node[side].filter((each) => !shown.has(each)) : [];
    const label = `Show more of what ${side === "parents" ? `${name} comes from` : `uses ${name}`}`;
    const click = () => {
      const before = boxes.get(node).getBoundingClientRect();
      for (const each of hidden.slice(0, AT_A_LEVEL)) shown.set(each, side);
      draw();
      // The node stays where the eye is, as far as the frame can scroll.
      const after = boxes.get(node).getBoundingClientRect();
      frame.scrollBy(after.left - before.left, after.top - before.top);
      (boxes.get(node).querySelector(`.${side}`) ?? boxes.get(node).querySelector("a")).focus({ preventScroll: true });
      boxes.get(hidden[0]).scrollIntoView({ block: "nearest", inline: "nearest" });
    };
    return (
      hidden.length > 0 && h("button", { class: side, title: label, "aria-label": label, click }, `+${hidden.length}`)
    );
  }

  draw();
  const middle = boxes.get(focus);
  frame.scrollTo(
    middle.offsetLeft + BOX_WIDTH / 2 - frame.clientWidth / 2,
    middle.offsetTop + middle.offsetHeight / 2 - frame.clientHeight / 2,
  );
}

/** A level takes the neighbours of its first node, as many as fit, and those of each other node if all of them fit. */
function firstNodes(focus, levels) {
  const shown = new Map([[focus, null]]);
  for (const side of SIDES) {
    let level = [focus];
    for (let depth = 0; depth < levels[side]; depth++) {
      const next = [];
      for (const node of level) {
        const fresh = node[side].filter((each) => !shown.has(each));
        if (next.length > 0 && next.length + fresh.length > AT_A_LEVEL) continue;
        for (const each of fresh.slice(0, AT_A_LEVEL)) {
          next.push(each);
          shown.set(each, side);
        }
      }
      level = next;
    }
  }
  return shown;
}

/** `heights` maps each node to that of its box. */
function laidOut(heights) {
  const nodes = [...heights.keys()];
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ rankdir: "LR", ranksep: 48, nodesep: 12, edgesep: 8, marginx: 30, marginy: 24 });
  const ids = new Map(nodes.map((node, number) => [node, String(number)]));
  for (const [node, id] of ids) graph.setNode(id, { width: BOX_WIDTH, height: heights.get(node) });
  for (const [node, id] of ids) {
    for (const parent of node.parents.filter((each) => ids.has(each))) graph.setEdge(ids.get(parent), id, {});
  }
  dagre.layout(graph);
  const { width, height } = graph.graph();
  // dagre gives an edge a point in each gap, and one in each level that it crosses. Only the latter are kept.
  const crossings = (edge) =>
    graph
      .edge(edge)
      .points.slice(1, -1)
      .filter((_, index) => index % 2);
  return {
    size: { width, height },
    places: new Map(nodes.map((node) => [node, graph.node(ids.get(node))])),
    edges: graph.edges().map((edge) => ({
      to: nodes[edge.w],
      points: [graph.node(edge.v), ...crossings(edge), graph.node(edge.w)],
    })),
  };
}

/** Level across the width of a box at each point, and bent between them. It ends in an arrow. */
function curve([first, ...rest]) {
  const half = BOX_WIDTH / 2;
  let [from, path] = [first, `M${first.x},${first.y}`];
  for (const to of rest) {
    const middle = (from.x + to.x) / 2;
    path += `H${from.x + half}C${middle},${from.y} ${middle},${to.y} ${to.x - half - 5},${to.y}`;
    from = to;
  }
  return `${path}h4m-4,-3.5l4,3.5l-4,3.5`;
}
