import { h, svg } from "../lib/dom.js";

const [WIDTH, HEIGHT] = [480, 120];

/** `series` are drawn over one another, so each should be below the one before. */
export function barChart({ title, total, periods, series, format, label }) {
  const most = Math.max(1, ...periods.flatMap((period) => series.map(({ of }) => of(period) ?? 0)));
  const step = WIDTH / periods.length;
  const column = (period, place) => {
    const bars = series.map(({ of, tone }) => {
      const height = of(period) ? Math.max(2, (of(period) / most) * HEIGHT) : 0;
      return svg("rect", { class: tone, x: place * step + 2, y: HEIGHT - height, width: step - 4, height });
    });
    const words = [label(period), ...series.map(({ name, of }) => `${name}: ${format(of(period))}`)].join("\n");
    return svg(
      "g",
      svg("title", words),
      svg("rect", { class: "slot", x: place * step, width: step, height: HEIGHT }),
      bars,
    );
  };
  const key = ({ name, tone }) => h(`span.key.${tone}`, name);
  return h(
    "figure.card.chart",
    h("figcaption", h("span.muted", title), h("strong", total)),
    h("small.row.between.muted", h("span", format(most)), h("span.row", series.length > 1 && series.map(key))),
    svg(
      "svg",
      {
        viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
        preserveAspectRatio: "none",
        role: "img",
        "aria-label": `${title}: ${total}`,
      },
      periods.map(column),
    ),
    h("small.row.between.muted", h("span", label(periods[0])), h("span", label(periods.at(-1)))),
  );
}
