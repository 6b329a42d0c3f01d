// The report as one page. Its charts are SVG, so it has no script and loads nothing.
#include <spdlog/fmt/fmt.h>

#include <cmath>

#include "server/report/report.hpp"

namespace harrow::report {
namespace {

constexpr std::string_view style = R"(
:root { color-scheme: light dark; --ink: #1d2430; --dim: #5d6878; --line: #dde2e9; --card: #fff; --page: #f4f6f9 }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ee; --dim: #9aa5b4; --line: #333c49; --card: #1b212b; --page: #11151c } }
body { font: 14px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--page); max-width: 1180px; margin: auto; padding: 16px }
h1 { font-size: 22px; margin: 4px 0 12px; overflow-wrap: anywhere } h2 { font-size: 15px; margin: 0 0 6px }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 480px), 1fr)); gap: 12px }
section { background: var(--card); border: 1px solid var(--line); border-radius: 8px; padding: 12px 14px; overflow-x: auto }
.wide { grid-column: 1 / -1 } p { margin: 3px 0; overflow-wrap: anywhere } .dim, dt, th { color: var(--dim) }
.finding { border-left: 5px solid #d55e00 } .healthy { border-left: 5px solid #009e73 }
dl { display: grid; grid-template-columns: repeat(auto-fill, minmax(132px, 1fr)); gap: 6px; margin: 0 }
dt { font-size: 12px } dd { margin: 0; font-size: 18px; font-weight: 600 }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; font-size: 13px }
th, td { padding: 3px 7px; text-align: right; border-bottom: 1px solid var(--line); white-space: nowrap }
th { font-weight: 500 } .text { text-align: left } td.text:last-child { white-space: normal; overflow-wrap: anywhere; width: 60% }
svg { width: 100%; display: block } svg text { font-size: 11px; fill: var(--dim) } .grid { stroke: var(--line) }
.key { font-size: 12px; margin-right: 12px; white-space: nowrap; display: inline-block }
.key i { display: inline-block; width: 10px; height: 10px; border-radius: 2px; margin-right: 4px }
)";

constexpr std::array colours{"#56b4e9", "#009e73", "#d55e00", "#cc79a7", "#e69f00", "#0072b2",
                             "#8c6bb1", "#b5bd3a", "#8c564b", "#17becf", "#9aa5b4"};

// A chart's drawing is `width` wide, and its plot lies between `left` and `right`.
constexpr double width = 560, left = 56, right = 545, top = 10;

std::string escaped(std::string_view text) {
  std::string html;
  for (const char letter : printable(text)) {
    if (std::string_view("&<>\"'").find(letter) == std::string_view::npos) html += letter;
    else html += fmt::format("&#{};", static_cast<int>(letter));
  }
  return html;
}

std::string section(std::string_view classes, std::string_view title, std::string_view body) {
  return fmt::format("<section class=\"{}\"><h2>{}</h2>{}</section>\n", classes, escaped(title), body);
}

std::string key(std::string_view colour, std::string_view name) {
  return fmt::format(R"(<span class="key"><i style="background:{}"></i>{}</span>)", colour, escaped(name));
}

std::string label(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor, escaped(text));
}

std::string box(double x, double y, double wide, double high, std::string_view colour, std::string_view tip) {
  return fmt::format(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" fill="{}"><title>{}</title></rect>)",
                     x, y, std::max(wide, 0.0), std::max(high, 0.0), colour, escaped(tip));
}

// The least of 1, 2, 5, 10 and so on that cuts a range into at most five parts.
double tick_for(double range) {
  const double power = std::pow(10, std::floor(std::log10(range / 5)));
  for (const double factor : {1, 2, 5}) {
    if (range <= 5 * factor * power) return factor * power;
  }
  return 10 * power;
}

// A plot with an axis along its foot.
class Chart {
 public:
  Chart(double foot, double from, double to, std::string_view unit)
      : foot_(foot), from_(from), range_(std::max(to - from, 1e-3)) {
    const double tick = tick_for(range_);
    for (int step = 0; step <= 5; ++step) {
      const double value = (std::ceil(from / tick) + step) * tick;
      if (value > from + range_) break;
      body += fmt::format(R"(<path class="grid" d="M{:.1f} {}V{}"/>)", x(value), top, foot + 3);
      body += label(x(value), foot + 16, "middle", fmt::format("{:.8g}{}", value, unit));
    }
  }

  void scale_to(double most, double least_tick) {
    const double tick = std::max(tick_for(std::max(most, least_tick)), least_tick);
    const int ticks = std::max(static_cast<int>(std::ceil(most / tick)), 1);
    most_ = ticks * tick;
    for (int step = 0; step <= ticks; ++step) {
      body += fmt::format(R"(<path class="grid" d="M{} {:.1f}H{}"/>)", left, y(step * tick), right);
      body += label(left - 6, y(step * tick) + 4, "end", fmt::format("{:g}", step * tick));
    }
  }

  [[nodiscard]] double x(double value) const { return left + (value - from_) / range_ * (right - left); }
  [[nodiscard]] double y(double value) const { return foot_ - value / most_ * (foot_ - top); }

  // The level after each point, which holds until the next.
  template <class Value>
  [[nodiscard]] std::string steps(const std::vector<Point>& points, Value value) const {
    std::string path = fmt::format("M{} {:.1f}", left, y(value(points[0])));
    for (const Point& point : points) path += fmt::format("H{:.1f}V{:.1f}", x(point.time / 1e3), y(value(point)));
    return path + fmt::format("H{}", right);
  }

  [[nodiscard]] std::string finish(std::string_view classes, std::string_view title, std::string_view keys) const {
    return section(classes, title,
                   fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg>{})", width, foot_ + 22,
                               escaped(title), body, keys));
  }

  std::string body;

 private:
  double foot_, from_, range_, most_ = 1;
};

Chart over_time(const Analysis& a, double foot) { return {foot, a.first_time / 1e3, a.last_time / 1e3, " s"}; }

std::string pauses_chart(const Analysis& a) {
  Chart chart = over_time(a, 170);
  chart.scale_to(a.all.longest, 0.001);
  for (const Point& point : a.points) {
    chart.body +=
        box(chart.x(point.pause_time / 1e3) - 0.8, chart.y(point.pause), 1.6, chart.y(0) - chart.y(point.pause),
            colours[point.generation], fmt::format("gen{}: {:.3f} ms", point.generation, point.pause));
  }
  std::string keys = key(colours[0], "gen0") + key(colours[1], "gen1") + key(colours[2], "gen2");
  if (a.per_point > 1) keys += fmt::format(R"(<span class="key dim">the longest of every {}</span>)", a.per_point);
  return chart.finish("chart", "Pauses, ms", keys);
}

std::string heap_chart(const Analysis& a) {
  Chart chart = over_time(a, 170);
  double most = 0;
  for (const Point& point : a.points) most = std::max({most, point.rss, point.heap.total().size});
  chart.scale_to(most / mib, 0.1);
  std::string keys;
  // The youngest on top, each drawn over the stack of itself and all under it.
  for (std::size_t space = 0; space < space_names.size(); ++space) {
    const auto stacked = [&](const Point& point) {
      double size = 0;
      for (std::size_t under = space; under < space_names.size(); ++under) size += point.heap.spaces[under].size;
      return size / mib;
    };
    chart.body += fmt::format(R"(<path fill="{}" d="{}V{}H{}Z"/>)", colours[space], chart.steps(a.points, stacked),
                              chart.y(0), left);
    keys += key(colours[space], space_names[space]);
  }
  chart.body += fmt::format(R"(<path fill="none" stroke="currentColor" stroke-width="1.5" d="{}"/>)",
                            chart.steps(a.points, [](const Point& point) { return point.rss / mib; }));
  return chart.finish("chart", "Heap after each collection, MiB", keys + key("currentColor", "RSS"));
}

std::string heap_count_chart(const Analysis& a) {
  Chart chart = over_time(a, 90);
  double most = 0;
  for (const Point& point : a.points) most = std::max(most, point.heaps);
  chart.scale_to(most + 1, 1);
  chart.body += fmt::format(R"(<path fill="none" stroke="{}" stroke-width="2" d="{}"/>)", colours[5],
                            chart.steps(a.points, [](const Point& point) { return point.heaps; }));
  return chart.finish("chart", "Heap count", "");
}

std::string phases_chart(const Analysis& a) {
  Chart chart(90, 0, 100, "%");
  for (int generation = 0; generation < 3; ++generation) {
    const Totals& totals = a.by_generation[generation];
    const double y = top + 4 + 26 * generation;
    chart.body += label(left - 6, y + 14, "end", space_names[generation]);
    double x = left;
    for (std::size_t phase = 0; phase < phase_names.size(); ++phase) {
      const double wide = ratio(totals.phases[phase], totals.pause) * (right - left);
      chart.body +=
          box(x, y, wide, 20, colours[phase], fmt::format("{}: {:.2f} ms", phase_names[phase], totals.phases[phase]));
      x += wide;
    }
  }
  std::string keys;
  for (std::size_t phase = 0; phase < phase_names.size(); ++phase) {
    if (a.all.phases[phase] > 0) keys += key(colours[phase], phase_names[phase]);
  }
  return chart.finish("chart", "Where pause time goes", keys);
}

// A join has its phase's colour, if there is one of that name.
std::string_view colour_of(const std::string& join) {
  const std::size_t phase = std::find(phase_names.begin(), phase_names.end(), join) - phase_names.begin();
  return colours[std::min(phase, colours.size() - 1)];
}

std::string lanes_chart(const Collection& c) {
  std::size_t lanes = 1;
  for (const Join& join : c.joins) lanes = std::max(lanes, join.workers.size());
  const double high = std::clamp(256.0 / static_cast<double>(lanes), 1.0, 20.0);
  Chart chart(top + high * static_cast<double>(lanes), 0, c.elapsed, " ms");
  chart.body += box(left, top, chart.x(c.suspend()) - left, high * static_cast<double>(lanes), colours[0], "suspend");
  std::string keys = key(colours[0], "suspend");
  for (const Join& join : c.joins) {
    double y = top;
    for (const Join::Worker& worker : join.workers) {
      if (worker.work > 0) {
        chart.body +=
            box(chart.x(join.start), y, chart.x(worker.work) - left, high * 0.85, colour_of(join.name),
                fmt::format("{}: {:.3f} of {:.3f} ms, {} steals", join.name, worker.work, join.elapsed, worker.steals));
      }
      y += high;
    }
    if (join.elapsed > c.elapsed / 100) keys += key(colour_of(join.name), join.name);
  }
  for (std::size_t lane = 0; lane < lanes; lane += static_cast<std::size_t>(std::ceil(12 / high)))
    chart.body +=
        label(left - 6, top + high * (static_cast<double>(lane) + 0.5) + 3, "end", fmt::format("GC {}", lane));
  return chart.finish("chart", fmt::format("Workers in collection {} ({}, {:.2f} ms)", c.index, c.kind(), c.pause),
                      keys + fmt::format(R"(<p class="dim">{}: {}; {}.</p>)", escaped(c.trigger), escaped(c.reason),
                                         escaped(c.compaction_reason)));
}

std::string table_of(const Table& table) {
  const auto align = [&](std::size_t index) {
    return std::holds_alternative<std::string>(table.rows[0][index]) ? " class=\"text\"" : "";
  };
  std::string html = "<table><tr>";
  for (std::size_t index = 0; index < table.columns.size(); ++index)
    html += fmt::format("<th{}>{}</th>", align(index), escaped(table.columns[index].heading));
  for (const auto& row : table.rows) {
    html += "</tr>\n<tr>";
    for (std::size_t index = 0; index < row.size(); ++index)
      html += fmt::format("<td{}>{}</td>", align(index), escaped(show(table.columns[index], row[index])));
  }
  return section(table.columns.size() > 6 ? "wide" : "", table.title, html + "</tr></table>");
}

}  // namespace

std::string as_html(const Report& report, const Analysis& analysis) {
  std::string body;
  for (const std::string& note : report.notes) body += fmt::format("<p class=\"wide dim\">{}</p>\n", escaped(note));
  for (const Finding& finding : report.findings) {
    body +=
        section("wide finding", finding.title,
                fmt::format("<p>{}</p><p><b>To try:</b> {}</p>", escaped(finding.evidence), escaped(finding.advice)));
  }
  if (report.findings.empty()) body += section("wide healthy", "No findings", "");
  std::string figures;
  for (std::size_t index = 0; index < report.summary.columns.size(); ++index) {
    const Column& column = report.summary.columns[index];
    figures +=
        fmt::format("<div><dt>{}</dt><dd>{}</dd></div>", column.heading, show(column, report.summary.rows[0][index]));
  }
  body += section("wide", report.summary.title, "<dl>" + figures + "</dl>");
  if (!analysis.points.empty())
    body += pauses_chart(analysis) + heap_chart(analysis) + heap_count_chart(analysis) + phases_chart(analysis);
  for (std::size_t rank = 0; rank < std::min<std::size_t>(analysis.worst.size(), 4); ++rank)
    body += lanes_chart(analysis.worst[rank]);
  for (const Table& table : report.tables) {
    if (!table.rows.empty()) body += table_of(table);
  }
  return fmt::format(R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{0}</title><style>{1}</style></head>
<body><h1>{0}</h1><main>
{2}</main></body></html>
)",
                     escaped(report.title), style, body);
}

}  // namespace harrow::report
