// An ASP.NET Core server on a free loopback port, which it prints. Its answers come from a cache that keeps changing.
//
//   GET /item/KEY      JSON that load.lua can work out from the key
//   GET /collections   how many there have been
using System;
using System.Collections.Concurrent;
using System.Linq;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.AspNetCore.Hosting;
using Microsoft.AspNetCore.Http;
using Microsoft.Extensions.Hosting;
using Microsoft.Extensions.Logging;

Check.CollectorIs("harrow");
var cache = new ConcurrentDictionary<int, string[]>();
WebApplicationBuilder builder = WebApplication.CreateSlimBuilder();
builder.Logging.ClearProviders();
builder.WebHost.UseUrls("http://127.0.0.1:0");
WebApplication app = builder.Build();

app.MapGet("/item/{key}", async (int key) =>
{
    string[] parts = cache.GetOrAdd(key, _ => Enumerable.Range(key, key % 50).Select(part => $"p{part}").ToArray());
    await Task.Yield();
    if (Random.Shared.Next(4) == 0) cache.TryRemove(key, out _);
    if (Random.Shared.Next(500) == 0) GC.Collect(2, GCCollectionMode.Forced, blocking: key % 2 == 0);
    return Results.Text(System.Text.Json.JsonSerializer.Serialize(new { key, parts }));
});
app.MapGet("/collections", () => GC.CollectionCount(0));

await app.StartAsync();
Console.WriteLine(app.Urls.Single());
await app.WaitForShutdownAsync();
